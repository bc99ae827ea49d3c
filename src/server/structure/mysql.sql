-- One fact in each row: what it says, the object that it is about, and up to four details.
SELECT fact, concat('`', home, '`.`', replace(name, '`', '``'), '`') AS id, a, b, c, d FROM (
  SELECT 0 AS place, CASE WHEN table_type = 'VIEW' THEN 'view' WHEN table_type = 'SEQUENCE' THEN 'sequence' ELSE 'table' END AS fact,
    CAST(table_schema AS BINARY) AS home, CAST(table_name AS BINARY) AS name,
    CAST(table_name AS BINARY) AS a, CAST('' AS BINARY) AS b, CAST('' AS BINARY) AS c, '' AS d
    FROM information_schema.tables WHERE table_schema IN (OWN)
  UNION ALL SELECT 0, 'routine', routine_schema, concat(routine_name, ' ', routine_type), routine_name, routine_definition, '', ''
    FROM information_schema.routines WHERE routine_schema IN (OWN)
  UNION ALL SELECT ordinal_position, 'column', table_schema, table_name, column_name, data_type,
    CASE WHEN generation_expression <> '' THEN 's' ELSE '' END, CASE WHEN extra LIKE '%auto_increment%' THEN 'counts' ELSE '' END
    FROM information_schema.columns WHERE table_schema IN (OWN)
  UNION ALL SELECT 10000, 'default', table_schema, table_name, column_default, '', '', ''
    FROM information_schema.columns WHERE table_schema IN (OWN) AND column_default LIKE '%nextval(%'
  UNION ALL SELECT 10000, CASE WHEN index_name = 'PRIMARY' THEN 'primary' ELSE 'indexed' END, table_schema, table_name, column_name, '', '', ''
    FROM information_schema.statistics WHERE table_schema IN (OWN)
  UNION ALL SELECT 10000, 'reference', table_schema, table_name, column_name,
    concat('`', referenced_table_schema, '`.`', replace(referenced_table_name, '`', '``'), '`'), referenced_column_name, ''
    FROM information_schema.key_column_usage WHERE table_schema IN (OWN) AND referenced_table_name IS NOT NULL
  UNION ALL SELECT 10000 + action_order, 'trigger', event_object_schema, event_object_table, action_statement,
    CASE WHEN event_manipulation = 'INSERT' THEN concat('`', trigger_schema, '`.`', replace(trigger_name, '`', '``'), '`') ELSE '' END, '', ''
    FROM information_schema.triggers WHERE trigger_schema IN (OWN)
  UNION ALL SELECT 10000, 'definition', table_schema, table_name, view_definition, '', '', ''
    FROM information_schema.views WHERE table_schema IN (OWN)
) AS facts
WHERE name NOT LIKE 'racelab\_%' AND name <> 'pg_prepared_xacts'
ORDER BY place, id
