// A box office: seats to book, and credit to pass between customers.
const http = require('node:http');
const { json } = require('node:stream/consumers');
const { Pool } = require('pg');

/** @typedef {import('pg').PoolClient} Client */
/** @typedef {{ seat: string, customer: string }} Booking */
/** @typedef {{ from: number, to: number, amount: number }} Transfer */

const pool = new Pool({ connectionString: process.env.DATABASE_URL });
pool.on('error', (error) => console.error('idle connection:', error.message));

/** @param {(client: Client) => Promise<number>} work */
async function transaction(work) {
  const client = await pool.connect();
  try {
    await client.query('BEGIN');
    const result = await work(client);
    await client.query('COMMIT');
    return result;
  } catch (error) {
    await client.query('ROLLBACK');
    throw error;
  } finally {
    client.release();
  }
}

/** @param {Booking} body */
async function book({ seat, customer }) {
  const { rows } = await pool.query('SELECT taken FROM seat WHERE name = $1', [seat]);
  if (rows.length === 0 || rows[0].taken) return 409;
  await pool.query('UPDATE seat SET taken = true WHERE name = $1', [seat]);
  await pool.query('INSERT INTO ticket (seat, customer) VALUES ($1, $2)', [seat, customer]);
  return 201;
}

/** @param {Booking} body */
async function bookGuarded({ seat, customer }) {
  const { rows } = await pool.query('SELECT taken FROM seat WHERE name = $1', [seat]);
  if (rows.length === 0 || rows[0].taken) return 409;
  return transaction(async (client) => {
    const { rowCount } = await client.query('UPDATE seat SET taken = true WHERE name = $1 AND NOT taken', [seat]);
    if (rowCount === 0) return 409;
    await client.query('INSERT INTO ticket (seat, customer) VALUES ($1, $2)', [seat, customer]);
    return 201;
  });
}

/**
 * @param {Client} client
 * @param {Transfer} body
 */
async function move(client, { from, to, amount }) {
  const debit = 'UPDATE customer SET credit = credit - $2 WHERE id = $1 AND credit >= $2';
  if ((await client.query(debit, [from, amount])).rowCount === 0) return 409;
  await client.query('UPDATE customer SET credit = credit + $2 WHERE id = $1', [to, amount]);
  return 200;
}

/**
 * @param {Client} client
 * @param {Transfer} body
 */
async function lockThenMove(client, body) {
  await client.query('SELECT id FROM customer WHERE id = ANY ($1) ORDER BY id FOR UPDATE', [[body.from, body.to]]);
  return move(client, body);
}

/** @type {Record<string, (body: any) => Promise<number>>} */
const routes = {
  'POST /book': book,
  'POST /book-guarded': bookGuarded,
  'POST /transfer': (body) => transaction((client) => move(client, body)),
  'POST /transfer-ordered': (body) => transaction((client) => lockThenMove(client, body)),
};

http
  .createServer(async (request, response) => {
    const route = routes[`${request.method} ${request.url}`];
    try {
      response.statusCode = route ? await route(await json(request)) : 404;
    } catch (error) {
      console.error(String(error));
      response.statusCode = 500;
    }
    response.end(`${http.STATUS_CODES[response.statusCode]}\n`);
  })
  .listen(Number(process.env.PORT), '127.0.0.1');
