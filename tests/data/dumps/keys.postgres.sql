-- Lists the current schema as the `.keys` files hold it. Run it with `psql -At`.
WITH tables AS (
  SELECT oid, relname FROM pg_class WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace
), lines AS (
  SELECT format('%s columns %s', relname, string_agg(attname || CASE WHEN attnotnull THEN '!' ELSE '' END, ',' ORDER BY attnum))
  FROM tables JOIN pg_attribute ON attrelid = tables.oid AND attnum > 0 AND NOT attisdropped
  GROUP BY relname
  UNION ALL
  SELECT concat_ws(' ', tables.relname, CASE WHEN indisprimary THEN 'primary' WHEN indisunique THEN 'unique' ELSE 'index' END,
    i.relname,
    (SELECT string_agg(coalesce(attname, '?'), ',' ORDER BY place)
     FROM unnest(indkey) WITH ORDINALITY AS key (number, place)
     LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number WHERE place <= indnkeyatts),
    CASE WHEN indpred IS NOT NULL THEN 'partial' END,
    CASE WHEN indnullsnotdistinct THEN 'nulls-not-distinct' END,
    CASE WHEN NOT indimmediate THEN 'deferrable' END)
  FROM tables JOIN pg_index ON indrelid = tables.oid JOIN pg_class AS i ON i.oid = indexrelid
  WHERE i.relam = (SELECT oid FROM pg_am WHERE amname = 'btree')
  UNION ALL
  SELECT concat_ws(' ', relname, CASE contype WHEN 'c' THEN 'check' ELSE 'exclusion' END, conname)
  FROM tables JOIN pg_constraint ON conrelid = tables.oid AND contype IN ('c', 'x') AND pg_get_constraintdef(pg_constraint.oid) NOT LIKE '%NOT ENFORCED'
  UNION ALL
  SELECT concat_ws(' ', child.relname, 'foreign', conname, parent.relname,
    (SELECT string_agg(own.attname || '=' || theirs.attname, ',' ORDER BY own.attname)
     FROM unnest(conkey, confkey) AS pair (own_number, their_number)
     JOIN pg_attribute AS own ON own.attrelid = conrelid AND own.attnum = own_number
     JOIN pg_attribute AS theirs ON theirs.attrelid = confrelid AND theirs.attnum = their_number),
    CASE confdeltype WHEN 'c' THEN 'delete-cascade' WHEN 'n' THEN 'delete-set-null' END,
    CASE confupdtype WHEN 'c' THEN 'update-cascade' WHEN 'n' THEN 'update-set-null' END,
    CASE WHEN condeferred THEN 'deferred' WHEN condeferrable THEN 'deferrable' END)
  FROM pg_constraint JOIN tables AS child ON child.oid = conrelid JOIN tables AS parent ON parent.oid = confrelid
  UNION ALL
  SELECT concat_ws(' ', sequencename, 'sequence', start_value, increment_by) FROM pg_sequences WHERE schemaname = current_schema()
  UNION ALL
  SELECT concat_ws(' ', typname, 'enum', string_agg(enumlabel, ',' ORDER BY enumsortorder))
  FROM pg_enum JOIN pg_type ON pg_type.oid = enumtypid WHERE typnamespace = current_schema()::regnamespace
  GROUP BY typname
)
SELECT * FROM lines AS l (line) ORDER BY line COLLATE "C";
