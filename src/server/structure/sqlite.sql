-- One fact in each row. SQLite has one lock, so its tables and their columns are all that is needed.
SELECT fact, '"' || replace(name, '"', '""') || '"', a, '', '', '' FROM (
  SELECT -1 AS place, 'table' AS fact, name, name AS a FROM sqlite_schema WHERE type = 'table'
  UNION ALL SELECT c.cid, 'column', t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'
)
WHERE name NOT GLOB 'racelab_*' AND name NOT GLOB 'sqlite_*'
ORDER BY place, name
