-- In the manner of pg_dump --clean --create --disable-triggers.

\restrict 4fJq

SET statement_timeout = 0;
SET transaction_timeout = 0;
SET client_encoding = 'UTF8';
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;

DROP DATABASE canary;
CREATE DATABASE canary WITH TEMPLATE = template0 ENCODING = 'UTF8' LOCALE = 'C';
ALTER DATABASE canary OWNER TO canary;
ALTER DATABASE canary SET search_path TO 'public', 'audit';

\connect canary

ALTER TABLE ONLY public.item DROP CONSTRAINT item_pkey;
DROP TABLE public.item;
DROP SCHEMA public;

CREATE SCHEMA audit AUTHORIZATION canary;
CREATE SCHEMA public;
CREATE EXTENSION IF NOT EXISTS not_installed;
CREATE EXTENSION IF NOT EXISTS citext WITH SCHEMA public;
CREATE EXTENSION IF NOT EXISTS pg_buffercache WITH SCHEMA public;
COMMENT ON EXTENSION citext IS 'text without case; really';
CREATE DOMAIN public.stock AS integer CHECK (VALUE >= 0);

SET SESSION AUTHORIZATION 'canary';
SET default_tablespace = fast;

CREATE FUNCTION audit.note() RETURNS trigger LANGUAGE plpgsql AS $_$
BEGIN
  INSERT INTO audit.entry VALUES (NEW.id, OLD.stock - NEW.stock);
  RETURN NEW;
END;
$_$;
ALTER FUNCTION audit.note() OWNER TO canary;
CREATE FUNCTION public.tile(bigint) RETURNS integer LANGUAGE c STRICT AS '$libdir/tiles', 'tile';

CREATE TABLE public.item (id integer NOT NULL, name public.citext, stock public.stock, host inet) TABLESPACE fast;
CREATE TABLE audit.entry (item integer, taken integer) PARTITION BY LIST (item);
CREATE TABLE audit.entry_rest PARTITION OF audit.entry DEFAULT;
CREATE VIEW public.in_stock AS SELECT item.id, item.name, item.host FROM public.item WHERE item.stock > 0;

ALTER TABLE public.item DISABLE TRIGGER ALL;
COPY public.item (id, name, stock, host) FROM stdin;
1	Tea; it's :hot	10	10.0.0.1
2	\N	0	\N
\.
ALTER TABLE public.item ENABLE TRIGGER ALL;

ALTER TABLE ONLY public.item ADD CONSTRAINT item_pkey PRIMARY KEY (id);
CREATE TRIGGER noted AFTER UPDATE ON public.item FOR EACH ROW EXECUTE FUNCTION audit.note();
CREATE POLICY own ON public.item TO clerk USING (true);
GRANT ALL ON TABLE public.item TO canary;
GRANT pg_monitor TO canary;
ALTER DEFAULT PRIVILEGES FOR ROLE canary GRANT SELECT ON TABLES TO clerk;

\unrestrict 4fJq
