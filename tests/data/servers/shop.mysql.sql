/*M!999999\- enable the sandbox mode */
-- In the manner of mysqldump --databases --add-drop-database --routines.

/*!40101 SET NAMES utf8mb4 */;
/*!40014 SET @OLD_FOREIGN_KEY_CHECKS=@@FOREIGN_KEY_CHECKS, FOREIGN_KEY_CHECKS=0 */;
SET @@SESSION.SQL_LOG_BIN= 0;
SET @@GLOBAL.GTID_PURGED=/*!80000 '+'*/ '3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5';

/*!40000 DROP DATABASE IF EXISTS `canary`*/;
CREATE DATABASE /*!32312 IF NOT EXISTS*/ `canary` /*!40100 DEFAULT CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci */;
USE `canary`;

DROP TABLE IF EXISTS `entry`;
CREATE TABLE `entry` (`item` int, `taken` int, FOREIGN KEY (`item`) REFERENCES `item` (`id`)) ENGINE=InnoDB;
CREATE TABLE `canary`.`item` (`id` int PRIMARY KEY, `name` varchar(40), `stock` int, `host` varchar(20));

LOCK TABLES `item` WRITE;
INSERT INTO `item` VALUES (1,'Tea; it\'s :hot',10,'10.0.0.1'),(2,NULL,0,NULL);
UNLOCK TABLES;

DELIMITER ;;
/*!50003 CREATE*/ /*!50017 DEFINER=`canary`@`%`*/ /*!50003 TRIGGER `noted` AFTER UPDATE ON `item` FOR EACH ROW BEGIN
  INSERT INTO canary.entry VALUES (NEW.id, OLD.stock - NEW.stock);
END */;;
CREATE DEFINER=`canary`@`%` PROCEDURE `idle`()
again:LOOP LEAVE again; END LOOP ;;
DELIMITER ;

/*!50001 CREATE ALGORITHM=UNDEFINED */
/*!50013 DEFINER=`canary`@`%` SQL SECURITY DEFINER */
/*!50001 VIEW `in_stock` AS select `canary`.`item`.`id` AS `id`, `name`, `host` from `canary`.`item` where `stock` > 0 */;
GRANT ALL ON *.* TO canary;

/*!40014 SET FOREIGN_KEY_CHECKS=@OLD_FOREIGN_KEY_CHECKS */;
