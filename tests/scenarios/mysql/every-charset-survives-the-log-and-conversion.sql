-- Text in each of the server's character sets is the same from the snapshot, from the log, and after conversion.
CREATE TABLE texts (id INT PRIMARY KEY,
  armscii8_text VARCHAR(9) CHARSET armscii8, ascii_text VARCHAR(9) CHARSET ascii, big5_text VARCHAR(9) CHARSET big5,
  cp1250_text VARCHAR(9) CHARSET cp1250, cp1251_text VARCHAR(9) CHARSET cp1251, cp1256_text VARCHAR(9) CHARSET cp1256,
  cp1257_text VARCHAR(9) CHARSET cp1257, cp850_text VARCHAR(9) CHARSET cp850, cp852_text VARCHAR(9) CHARSET cp852,
  cp866_text VARCHAR(9) CHARSET cp866, cp932_text VARCHAR(9) CHARSET cp932, dec8_text VARCHAR(9) CHARSET dec8,
  eucjpms_text VARCHAR(9) CHARSET eucjpms, euckr_text VARCHAR(9) CHARSET euckr, gb18030_text VARCHAR(9) CHARSET gb18030,
  gb2312_text VARCHAR(9) CHARSET gb2312, gbk_text VARCHAR(9) CHARSET gbk, geostd8_text VARCHAR(9) CHARSET geostd8,
  greek_text VARCHAR(9) CHARSET greek, hebrew_text VARCHAR(9) CHARSET hebrew, hp8_text VARCHAR(9) CHARSET hp8,
  keybcs2_text VARCHAR(9) CHARSET keybcs2, koi8r_text VARCHAR(9) CHARSET koi8r, koi8u_text VARCHAR(9) CHARSET koi8u,
  latin1_text VARCHAR(9) CHARSET latin1, latin2_text VARCHAR(9) CHARSET latin2, latin5_text VARCHAR(9) CHARSET latin5,
  latin7_text VARCHAR(9) CHARSET latin7, macce_text VARCHAR(9) CHARSET macce, macroman_text VARCHAR(9) CHARSET macroman,
  sjis_text VARCHAR(9) CHARSET sjis, swe7_text VARCHAR(9) CHARSET swe7, tis620_text VARCHAR(9) CHARSET tis620,
  ucs2_text VARCHAR(9) CHARSET ucs2, ujis_text VARCHAR(9) CHARSET ujis, utf16_text VARCHAR(9) CHARSET utf16,
  utf16le_text VARCHAR(9) CHARSET utf16le, utf32_text VARCHAR(9) CHARSET utf32, utf8mb3_text VARCHAR(9) CHARSET utf8mb3,
  utf8mb4_text VARCHAR(9) CHARSET utf8mb4);
INSERT INTO texts VALUES (1,
  'Հայ', 'a~', '許功', 'łč€', 'Жук', 'عرب', 'āų', 'éß', 'łč', 'Жук', '①表', 'éŒ', '①日', '한글',
  '汉😀', '汉字', '漢字', 'ქარ', 'αβγ', 'שלם', 'éß', 'čř', 'Жук', 'їєґ', 'é€', 'łő', 'ğİ', 'āų',
  'łő', 'é†', '表ソｱ', 'åÖ', 'ไทย', 'é日', '日ｱ', '😀é', '😀é', '😀é', 'é日', '😀é');
-- sync
-- no re-read
CREATE TEMPORARY TABLE again SELECT * FROM texts;
UPDATE again SET id = 2;
INSERT INTO texts SELECT * FROM again;
UPDATE texts SET id = 3 WHERE id = 1;
-- sync
-- By way of bytes, the same bytes become other letters.
ALTER TABLE texts MODIFY cp1251_text VARBINARY(9);
ALTER TABLE texts MODIFY cp1251_text VARCHAR(9) CHARSET koi8r;
-- sync
ALTER TABLE texts CONVERT TO CHARACTER SET utf8mb4;
UPDATE texts SET ascii_text = '😀' WHERE id = 2;
-- sync
-- What latin1 lacks becomes a question mark.
SET sql_mode = '';
ALTER TABLE texts CONVERT TO CHARACTER SET latin1;
-- sync
