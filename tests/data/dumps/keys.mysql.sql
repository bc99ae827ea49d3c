-- Lists the current database as the `.keys` files hold it. Run it with `mysql -N`.
SELECT line FROM (
  SELECT concat_ws(' ', table_name, 'columns', group_concat(column_name, if(is_nullable = 'NO', '!', '') ORDER BY ordinal_position)) AS line
  FROM information_schema.columns WHERE table_schema = database() GROUP BY table_name
  UNION ALL
  SELECT concat_ws(' ', table_name, if(index_name = 'PRIMARY', 'primary', if(non_unique, 'index', 'unique')), index_name,
    group_concat(if(column_name IS NULL OR sub_part AND NOT non_unique, '?', column_name) ORDER BY seq_in_index))
  FROM information_schema.statistics WHERE table_schema = database() AND index_type = 'BTREE'
  GROUP BY table_name, index_name, non_unique
  UNION ALL
  SELECT concat_ws(' ', table_name, 'check', constraint_name) FROM information_schema.table_constraints
  WHERE table_schema = database() AND constraint_type = 'CHECK' AND enforced = 'YES'
  UNION ALL
  SELECT concat_ws(' ', r.table_name, 'foreign', constraint_name, r.referenced_table_name,
    group_concat(column_name, '=', referenced_column_name ORDER BY column_name),
    CASE delete_rule WHEN 'CASCADE' THEN 'delete-cascade' WHEN 'SET NULL' THEN 'delete-set-null' END,
    CASE update_rule WHEN 'CASCADE' THEN 'update-cascade' WHEN 'SET NULL' THEN 'update-set-null' END)
  FROM information_schema.referential_constraints AS r
  JOIN information_schema.key_column_usage USING (constraint_schema, constraint_name)
  WHERE constraint_schema = database() AND referenced_column_name IS NOT NULL
  GROUP BY r.table_name, constraint_name, r.referenced_table_name, delete_rule, update_rule
  UNION ALL
  SELECT concat_ws(' ', table_name, 'counts-from', coalesce(auto_increment, 1))
  FROM information_schema.tables JOIN information_schema.columns USING (table_schema, table_name)
  WHERE table_schema = database() AND extra LIKE '%auto_increment%'
) AS listing ORDER BY CAST(line AS BINARY);
