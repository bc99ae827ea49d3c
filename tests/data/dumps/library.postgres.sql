\restrict fkA4JMHResPmGnqaPbrSltRbUPT9axhk14zfq7lwzhdUlSpqriefS2GAYlDhUZx
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET transaction_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
DROP DATABASE "library";
CREATE DATABASE "library" WITH TEMPLATE = template0 ENCODING = 'UTF8' LOCALE_PROVIDER = libc LOCALE = 'C.UTF-8';
ALTER DATABASE "library" OWNER TO "postgres";
\unrestrict fkA4JMHResPmGnqaPbrSltRbUPT9axhk14zfq7lwzhdUlSpqriefS2GAYlDhUZx
\connect "library"
\restrict fkA4JMHResPmGnqaPbrSltRbUPT9axhk14zfq7lwzhdUlSpqriefS2GAYlDhUZx
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET transaction_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA "audit";
ALTER SCHEMA "audit" OWNER TO "postgres";
COMMENT ON SCHEMA "public" IS 'standard public schema';
CREATE DOMAIN "public"."isbn" AS "text"
	CONSTRAINT "isbn_check" CHECK (("length"(VALUE) = 13));
ALTER DOMAIN "public"."isbn" OWNER TO "postgres";
CREATE TYPE "public"."place" AS (
	"room" integer,
	"shelf" integer
);
ALTER TYPE "public"."place" OWNER TO "postgres";
CREATE TYPE "public"."standing" AS ENUM (
    'good',
    'barred'
);
ALTER TYPE "public"."standing" OWNER TO "postgres";
CREATE FUNCTION "audit"."remember"() RETURNS "trigger"
    LANGUAGE "plpgsql"
    AS $$ BEGIN INSERT INTO audit.loan (id) VALUES (OLD.id); RETURN OLD; END $$;
ALTER FUNCTION "audit"."remember"() OWNER TO "postgres";
CREATE FUNCTION "public"."card_number"() RETURNS "text"
    LANGUAGE "sql"
    AS $$ SELECT md5(random()::text); $$;
ALTER FUNCTION "public"."card_number"() OWNER TO "postgres";
CREATE FUNCTION "public"."is_open"("state" integer) RETURNS boolean
    LANGUAGE "sql" IMMUTABLE
    RETURN ("state" < 2);
ALTER FUNCTION "public"."is_open"("state" integer) OWNER TO "postgres";
SET default_tablespace = '';
SET default_table_access_method = "heap";
CREATE TABLE "audit"."loan" (
    "id" integer,
    "at" timestamp with time zone DEFAULT "now"()
);
ALTER TABLE "audit"."loan" OWNER TO "postgres";
CREATE TABLE "public"."book" (
    "id" integer NOT NULL,
    "code" "public"."isbn",
    "kept" "public"."place",
    "title" "text" NOT NULL,
    "copies" integer NOT NULL,
    "words" "tsvector" GENERATED ALWAYS AS ("to_tsvector"('"simple"'::"regconfig", "title")) STORED
);
ALTER TABLE "public"."book" OWNER TO "postgres";
CREATE TABLE "public"."branch" (
    "id" integer NOT NULL,
    "name" "text" NOT NULL,
    "opened" "date",
    "logo" "bytea",
    "visits" integer DEFAULT 0 NOT NULL
);
ALTER TABLE "public"."branch" OWNER TO "postgres";
ALTER TABLE "public"."branch" ALTER COLUMN "id" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME "public"."branch_id_seq"
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE "public"."visit" (
    "branch_id" integer,
    "day" "date" NOT NULL
)
PARTITION BY RANGE ("day");
ALTER TABLE "public"."visit" OWNER TO "postgres";
CREATE MATERIALIZED VIEW "public"."busy" AS
 SELECT "branch_id",
    "count"(*) AS "count"
   FROM "public"."visit"
  GROUP BY "branch_id"
  WITH NO DATA;
ALTER MATERIALIZED VIEW "public"."busy" OWNER TO "postgres";
CREATE TABLE "public"."loan" (
    "id" integer NOT NULL,
    "member_id" bigint,
    "book_id" integer NOT NULL,
    "state" integer NOT NULL,
    "note" "text"
);
ALTER TABLE "public"."loan" OWNER TO "postgres";
CREATE SEQUENCE "public"."loan_id_seq"
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE "public"."loan_id_seq" OWNER TO "postgres";
ALTER SEQUENCE "public"."loan_id_seq" OWNED BY "public"."loan"."id";
CREATE TABLE "public"."member" (
    "id" bigint NOT NULL,
    "token" "uuid" DEFAULT "uuidv7"() NOT NULL,
    "card" "text" DEFAULT "public"."card_number"() NOT NULL,
    "standing" "public"."standing" DEFAULT 'good'::"public"."standing" NOT NULL,
    "fines" integer DEFAULT 0 NOT NULL
);
ALTER TABLE "public"."member" OWNER TO "postgres";
CREATE SEQUENCE "public"."member_id_seq"
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE "public"."member_id_seq" OWNER TO "postgres";
ALTER SEQUENCE "public"."member_id_seq" OWNED BY "public"."member"."id";
CREATE VIEW "public"."open_loan" AS
 SELECT "id",
    "member_id",
    "book_id",
    "state",
    "note"
   FROM "public"."loan"
  WHERE "public"."is_open"("state");
ALTER VIEW "public"."open_loan" OWNER TO "postgres";
CREATE TABLE "public"."secret" (
    "id" integer NOT NULL
);
ALTER TABLE "public"."secret" OWNER TO "postgres";
CREATE TABLE "public"."visit_2026" (
    "branch_id" integer,
    "day" "date" CONSTRAINT "visit_day_not_null" NOT NULL
);
ALTER TABLE "public"."visit_2026" OWNER TO "postgres";
ALTER TABLE ONLY "public"."visit" ATTACH PARTITION "public"."visit_2026" FOR VALUES FROM ('2026-01-01') TO ('2027-01-01');
ALTER TABLE ONLY "public"."loan" ALTER COLUMN "id" SET DEFAULT "nextval"('"public"."loan_id_seq"'::"regclass");
ALTER TABLE ONLY "public"."member" ALTER COLUMN "id" SET DEFAULT "nextval"('"public"."member_id_seq"'::"regclass");
COPY "audit"."loan" ("id", "at") FROM stdin;
\.
COPY "public"."book" ("id", "code", "kept", "title", "copies") FROM stdin;
1	9780000000002	(1,2)	Locks	3
\.
COPY "public"."branch" ("id", "name", "opened", "logo", "visits") FROM stdin;
1	it's;\tnear\r\nthe \\ park	2020-02-29	\\x00ff	0
2		\N	\N	0
\.
COPY "public"."loan" ("id", "member_id", "book_id", "state", "note") FROM stdin;
1	1	1	0	\N
\.
COPY "public"."member" ("id", "token", "card", "standing", "fines") FROM stdin;
1	01a2d680-3ae8-78d9-aab0-8bd709f35022	a2cd34f2c5b450f6172cf99f3a44651e	good	0
\.
COPY "public"."secret" ("id") FROM stdin;
\.
COPY "public"."visit_2026" ("branch_id", "day") FROM stdin;
1	2026-05-01
\.
SELECT pg_catalog.setval('"public"."branch_id_seq"', 2, true);
SELECT pg_catalog.setval('"public"."loan_id_seq"', 1, true);
SELECT pg_catalog.setval('"public"."member_id_seq"', 1, true);
ALTER TABLE ONLY "public"."book"
    ADD CONSTRAINT "book_pkey" PRIMARY KEY ("id");
ALTER TABLE ONLY "public"."branch"
    ADD CONSTRAINT "branch_pkey" PRIMARY KEY ("id");
ALTER TABLE ONLY "public"."loan"
    ADD CONSTRAINT "loan_pkey" PRIMARY KEY ("id");
ALTER TABLE ONLY "public"."member"
    ADD CONSTRAINT "member_pkey" PRIMARY KEY ("id");
ALTER TABLE ONLY "public"."secret"
    ADD CONSTRAINT "secret_pkey" PRIMARY KEY ("id");
CREATE INDEX "book_title" ON "public"."book" USING "btree" ("title");
CREATE INDEX "book_words" ON "public"."book" USING "gin" ("words");
CREATE UNIQUE INDEX "one_open_loan" ON "public"."loan" USING "btree" ("book_id") WHERE "public"."is_open"("state");
CREATE TRIGGER "remember" AFTER DELETE ON "public"."loan" FOR EACH ROW EXECUTE FUNCTION "audit"."remember"();
ALTER TABLE ONLY "public"."loan"
    ADD CONSTRAINT "loan_member_id_fkey" FOREIGN KEY ("member_id") REFERENCES "public"."member"("id") ON DELETE CASCADE;
ALTER TABLE "public"."visit"
    ADD CONSTRAINT "visit_branch_id_fkey" FOREIGN KEY ("branch_id") REFERENCES "public"."branch"("id");
CREATE POLICY "own" ON "public"."secret" USING (("id" IN ( SELECT "member"."id"
   FROM "public"."member")));
ALTER TABLE "public"."secret" ENABLE ROW LEVEL SECURITY;
REFRESH MATERIALIZED VIEW "public"."busy";
\unrestrict fkA4JMHResPmGnqaPbrSltRbUPT9axhk14zfq7lwzhdUlSpqriefS2GAYlDhUZx
