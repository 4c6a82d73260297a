PRAGMA application_id = 1280330563;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE results (call TEXT, variant TEXT, stored REAL, content TEXT, checksum INTEGER, PRIMARY KEY (call, variant)) WITHOUT ROWID;
CREATE TABLE settings (salt TEXT);
INSERT INTO "settings" VALUES('6fd252dd874febd723b143293d49721a');
INSERT INTO results VALUES('769f2285614f467166e5feae99db40dc','4689aa430eab7adb0b424121cd868c78',1798611395.1772015,'[[["project",""]],{"exit_code":0,"stdout":{"$":"secret","type":"str","parts":[["1bdfc03252c8d49f70072eb50bc012b7",0]]},"stderr":""}]',2300075144);
INSERT INTO results VALUES('a8256916f784d0a14861e12f4a0e9ccc','8988a42a7d7e2b1f687c20de1f93d08e',1798611395.3952835,'[[["project",""],["path","empty.db"]],{"$":"rows","columns":["n","raw"],"length":1,"chunks":["[{\"n\":3069696801835934448,\"raw\":{\"$\":\"bytes\",\"text\":\"AP8=\"}}]"]}]',3138182784);
COMMIT;
