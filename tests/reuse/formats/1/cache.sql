PRAGMA application_id = 1280330563;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE results (call TEXT, variant TEXT, stored REAL, content TEXT, checksum INTEGER, PRIMARY KEY (call, variant)) WITHOUT ROWID;
CREATE TABLE settings (salt TEXT);
INSERT INTO "settings" VALUES('ffbc6821c54f60dd0c0331b899aec689');
INSERT INTO results VALUES('3a4a1e008108d6245b94726d5769e3fc','f062a704514dfa18ef9eb656871e7a55',1798613368.7856684,'[[["project",""],["path","empty.db"]],{"$":"rows","columns":["n","raw"],"length":1,"chunks":["[{\"n\":-4345094670362308137,\"raw\":{\"$\":\"bytes\",\"text\":\"AP8=\"}}]"]}]',3065182208);
INSERT INTO results VALUES('7faa6e147ae373fc8bb4a79924b6893f','332fb04c01cf60278f257cdfd750df3b',1798613368.5170197,'[[["project",""]],{"exit_code":0,"stdout":{"$":"secret","type":"str","parts":[["050592755efacf49e07713a6f16f21d6",0]]},"stderr":""}]',93888513);
COMMIT;
