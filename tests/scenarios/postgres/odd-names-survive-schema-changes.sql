-- Names with spaces, dots, quotes and other scripts keep their spelling through renames.
CREATE TABLE plain ("select" int PRIMARY KEY, a int, b int);
CREATE TABLE "表/a.b'c" ("1" int PRIMARY KEY, """" text);
INSERT INTO plain VALUES (1, 2, 3);
INSERT INTO "表/a.b'c" VALUES (1, 'one');
-- sync
-- no re-read
ALTER TABLE plain RENAME a TO "a,b; {c}=50%";
ALTER TABLE "表/a.b'c" ADD "列 \ `x`" int;
UPDATE plain SET b = 4;
INSERT INTO "表/a.b'c" VALUES (2, 'two', 2);
-- sync
-- no re-read
ALTER TABLE plain RENAME b TO "B";
INSERT INTO plain VALUES (2, 3, 4);
-- sync
ALTER TABLE "表/a.b'c" RENAME TO "..";
ALTER TABLE plain RENAME TO "Plain";
UPDATE "Plain" SET "select" = 3 WHERE "select" = 1;
DELETE FROM ".." WHERE "1" = 1;
-- sync
