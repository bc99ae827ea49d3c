-- A schema written as migrations write it, with most names left to the server.
CREATE TABLE `user` (
  id bigint unsigned NOT NULL AUTO_INCREMENT,
  nick varchar(50) COLLATE utf8mb4_bin,
  email varchar(200) NOT NULL COMMENT 'it''s; a \\ login',
  bio text,
  role enum('member', 'admin') NOT NULL DEFAULT 'member',
  active tinyint(1) NOT NULL DEFAULT '1',
  seen_at timestamp(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3),
  KEY (seen_at DESC),
  UNIQUE (nick),
  UNIQUE KEY (email(20)),
  UNIQUE (email),
  FULLTEXT KEY (bio),
  PRIMARY KEY (id)
) ENGINE=InnoDB AUTO_INCREMENT=50 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_unicode_ci ROW_FORMAT=DYNAMIC COMMENT='People';
CREATE TABLE product (
  sku char(8) CHARACTER SET ascii NOT NULL,
  name varchar(50),
  net decimal(10, 2) NOT NULL CHECK (net >= 0),
  gross decimal(10, 2) AS (net * 2) STORED,
  KEY by_name (name) USING BTREE,
  UNIQUE KEY by_sku (sku)
) DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE basket (
  id int AUTO_INCREMENT PRIMARY KEY,
  user_id bigint unsigned NOT NULL,
  helper_id bigint unsigned,
  sku char(8) CHARACTER SET ascii,
  qty int,
  old int,
  extra json,
  FOREIGN KEY (user_id) REFERENCES `user` (id) ON DELETE CASCADE,
  CONSTRAINT helped_by FOREIGN KEY (helper_id) REFERENCES `user` (id) ON DELETE SET NULL,
  KEY qty_old (qty, old)
);
ALTER TABLE basket ADD FOREIGN KEY (sku) REFERENCES product (sku);
CREATE UNIQUE INDEX one_each ON basket (user_id, sku);
ALTER TABLE basket DROP COLUMN old;
ALTER TABLE basket MODIFY qty smallint NOT NULL DEFAULT 1 AFTER id;
ALTER TABLE basket CHANGE helper_id clerk_id bigint unsigned, ADD COLUMN note varchar(20) FIRST;
ALTER TABLE basket RENAME INDEX qty_old TO by_qty;
ALTER TABLE basket AUTO_INCREMENT = 7;
RENAME TABLE basket TO cart;
ALTER TABLE cart ADD CHECK (qty > 0), ADD CHECK (qty < 9), ADD CHECK (qty <> 5) NOT ENFORCED, ADD KEY spare (note ASC) VISIBLE;
ALTER TABLE cart ALTER CHECK cart_chk_3 ENFORCED;
ALTER TABLE cart ALTER CONSTRAINT cart_chk_1 NOT ENFORCED;
ALTER TABLE cart DROP CHECK cart_chk_2, DROP KEY spare;
CREATE FULLTEXT INDEX words ON product (name);
