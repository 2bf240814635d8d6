PRAGMA application_id = 2020631653;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE trials (key TEXT PRIMARY KEY, value TEXT);
INSERT INTO "trials" VALUES('["decay", 0.1, 0, "m", "e38b901008939df4498e23b5647ba3b50c92065a9fd176b31dda432c426b7865", "additive", []]','{"attempt": {"equation": "u_t = -0.6*u", "seconds": 1.1930023902095854e-06, "failure": "", "limit": null}, "metrics": ["tpr"], "rows": [{"candidate": "u_t = -0.6*u", "variable": "u", "metric": "tpr", "label": "tpr", "value": 1.0, "uncertainty": 0.0, "expected": 1.0, "better": "higher", "question": "Q5", "status": "ok", "caveats": "", "note": ""}]}');
COMMIT;
