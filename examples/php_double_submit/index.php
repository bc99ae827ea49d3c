<?php

// A welcome bonus that each account may claim once. With SLOW set, two browser tabs can show the race.

declare(strict_types=1);

const BONUS = 50;

function connect(): PDO
{
    $url = parse_url(getenv('DATABASE_URL'));
    $name = ltrim($url['path'], '/');
    $dsn = "mysql:host={$url['host']};port={$url['port']};dbname=$name;charset=utf8mb4";
    return new PDO($dsn, rawurldecode($url['user']), rawurldecode($url['pass'] ?? ''));
}

function run(PDO $db, string $sql, int ...$values): PDOStatement
{
    $statement = $db->prepare($sql);
    $statement->execute($values);
    return $statement;
}

function claim(int $account, bool $guarded): int
{
    $db = connect();
    $claimed = run($db, 'SELECT bonus_claimed FROM account WHERE id = ?', $account)->fetchColumn();
    if ($claimed === false) {
        return 404;
    }
    if ($claimed) {
        return 409;
    }
    if (getenv('SLOW')) {
        sleep(5);
    }

    $db->beginTransaction();
    $update = 'UPDATE account SET bonus_claimed = TRUE, balance = balance + ? WHERE id = ?';
    if (run($db, $guarded ? "$update AND NOT bonus_claimed" : $update, BONUS, $account)->rowCount() === 0) {
        $db->rollBack();
        return 409;
    }
    run($db, 'INSERT INTO bonus (account_id, amount) VALUES (?, ?)', $account, BONUS);
    $db->commit();
    return 201;
}

try {
    $account = (int) ($_POST['account'] ?? 0);
    $status = match ("{$_SERVER['REQUEST_METHOD']} {$_SERVER['REQUEST_URI']}") {
        'POST /claim' => claim($account, guarded: false),
        'POST /claim-guarded' => claim($account, guarded: true),
        default => 404,
    };
} catch (PDOException $error) {
    error_log($error->getMessage());
    $status = 500;
}
http_response_code($status);
echo $status === 201 ? "The bonus is yours.\n" : "No bonus was paid.\n";
