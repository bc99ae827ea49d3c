-- One fact in each row: what it says, the object that it is about, and up to four details.
WITH relation AS (
  SELECT c.oid, c.relname::text AS name, c.relkind, format('%I.%I', n.nspname, c.relname) AS id
  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
    AND c.relname !~ '^racelab_'
    -- An extension's own tables may be closed to the run.
    AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
), attribute AS (
  SELECT r.oid, r.id, a.attnum, a.attname::text AS name, a.atttypid, a.attgenerated
  FROM relation r JOIN pg_attribute a ON a.attrelid = r.oid
  WHERE r.relkind = 'r' AND a.attnum > 0 AND NOT a.attisdropped
), routine AS (
  SELECT p.oid, p.proname::text AS name,
    CASE WHEN l.lanname IN ('sql', 'plpgsql') AND p.prosrc <> '' THEN p.prosrc
         WHEN l.lanname = 'sql' THEN substring(pg_get_functiondef(p.oid) FROM '\n(.*)')
         ELSE 'EXECUTE' END AS body
  FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang JOIN pg_namespace n ON n.oid = p.pronamespace
  WHERE n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
    AND (l.lanname NOT IN ('c', 'internal') OR p.prorettype = 'trigger'::regtype)
), fact (rank, fact, id, a, b, c, d) AS (
  SELECT 0, CASE relkind WHEN 'r' THEN 'table' WHEN 'S' THEN 'sequence' ELSE 'view' END, id, name, '', '', '' FROM relation
  UNION ALL SELECT 0, 'routine', oid::text, name, body, '', '' FROM routine
  UNION ALL SELECT attnum, 'column', id, name, format_type(atttypid, NULL), attgenerated::text, '' FROM attribute
  UNION ALL SELECT 10000, CASE WHEN i.indisprimary THEN 'primary' ELSE 'indexed' END, a.id, a.name, '', '', ''
    FROM attribute a JOIN pg_index i ON i.indrelid = a.oid
    WHERE (i.indisunique OR i.indisexclusion)
      AND (a.attnum = ANY (i.indkey) OR i.indexprs IS NOT NULL OR i.indpred IS NOT NULL)
  UNION ALL SELECT 10000, 'reference', a.id, a.name, r.id, p.attname::text, ''
    FROM pg_constraint k JOIN attribute a ON a.oid = k.conrelid AND a.attnum = ANY (k.conkey)
    JOIN relation r ON r.oid = k.confrelid
    JOIN pg_attribute p ON p.attrelid = r.oid AND p.attnum = k.confkey[array_position(k.conkey, a.attnum)]
    WHERE k.contype = 'f'
  UNION ALL SELECT 10000, 'defers', r.id, '', '', '', '' FROM relation r JOIN pg_constraint k ON k.conrelid = r.oid WHERE k.condeferrable
  UNION ALL SELECT 10000, 'check', r.id, pg_get_constraintdef(k.oid), '', '', ''
    FROM relation r JOIN pg_constraint k ON k.conrelid = r.oid WHERE k.contype = 'c'
  UNION ALL SELECT 10000, 'default', r.id, pg_get_expr(d.adbin, d.adrelid), '', '', '' FROM relation r JOIN pg_attrdef d ON d.adrelid = r.oid
  UNION ALL SELECT 10000, 'trigger', r.id, quote_ident(p.proname), '', '', ''
    FROM relation r JOIN pg_trigger t ON t.tgrelid = r.oid JOIN pg_proc p ON p.oid = t.tgfoid WHERE NOT t.tgisinternal
  UNION ALL SELECT 10000, 'trigger', r.id, substring(pg_get_ruledef(w.oid) FROM ' AS\s(.*)'), '', '', ''
    FROM relation r JOIN pg_rewrite w ON w.ev_class = r.oid WHERE w.ev_type <> '1'
  UNION ALL SELECT 10000, 'definition', id, CASE relkind WHEN 'f' THEN 'EXECUTE' ELSE pg_get_viewdef(oid) END, '', '', ''
    FROM relation WHERE relkind IN ('v', 'f')
  UNION ALL SELECT 10000, 'definition', r.id, child.id, '', '', ''
    FROM relation r JOIN pg_inherits i ON i.inhparent = r.oid JOIN relation child ON child.oid = i.inhrelid
  UNION ALL SELECT 10000, 'definition', r.id, concat_ws(' ', pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid)), '', '', ''
    FROM relation r JOIN pg_policy ON polrelid = r.oid
)
SELECT fact, id, a, b, c, d FROM fact ORDER BY rank, id
