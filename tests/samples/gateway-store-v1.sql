-- A store as version 1 wrote it, with expiry moved far ahead. Every release must open it: never edit it.
-- token = sample-token
-- response = resp_33793ed486d17ea42f595ecedf73ef5e
-- sealed = tw1.HqbVQNmH6tq2ROHwZIlx8rQ8pqZDJ4iARS1mg-_seOOzNmimN4NuJ0vCqhvB68iKW_aF1Y_j4lmROpWeKXpab11K8pfvt54lMj6yhDYk-2jswfNnIe65G3hKwQOrn1nrK0K4fDkuM68mlOY7Fw2ZUhGYATR2f7CQiS8UQoL39Nis1SvgLOt_0ZqEpA-1yqTJR6P4vxHWF6k=
-- call = call_2ac5fa885f2f30d21e5a17e2f779f920
PRAGMA application_id = 1953982327;
PRAGMA user_version = 1;
CREATE TABLE records (key TEXT PRIMARY KEY, parent TEXT, expires REAL NOT NULL, value BLOB NOT NULL);
CREATE INDEX records_by_expiry ON records (expires);
CREATE TABLE secrets (name TEXT PRIMARY KEY, value BLOB NOT NULL);
INSERT INTO records VALUES ('5e9dcdaee090d0df18d78c318ca22a32:resp_e808681581ae1f71e6c54ca8cb1bb8a4', NULL, 1e11, CAST('{"format": "turnwire.conversation", "version": 1, "system": null, "messages": [{"message": "user", "parts": [{"part": "text", "text": "Is it cold here?"}, {"part": "image", "url": "data:image/png;base64,AAAA"}]}, {"message": "assistant", "parts": [{"part": "reasoning", "text": "I should look.", "item": {"role": "assistant", "reasoning_content": "I should look."}, "origin": {"endpoint": "chat", "host": "127.0.0.1:60405"}}, {"part": "tool_call", "id": "call_6b53d0baa08d0eca640c7c73", "name": "weather", "arguments": "{\"city\": \"Oslo\"}"}], "stop_reason": "tool_use"}]}
' AS BLOB));
INSERT INTO records VALUES ('5e9dcdaee090d0df18d78c318ca22a32:resp_33793ed486d17ea42f595ecedf73ef5e', '5e9dcdaee090d0df18d78c318ca22a32:resp_e808681581ae1f71e6c54ca8cb1bb8a4', 1e11, CAST('{"format": "turnwire.conversation", "version": 1, "system": null, "messages": [{"message": "tool_result", "call_id": "call_6b53d0baa08d0eca640c7c73", "parts": [{"part": "text", "text": "3 °C"}], "is_error": false}, {"message": "assistant", "parts": [{"part": "text", "text": "Yes."}], "stop_reason": "end_turn"}]}
' AS BLOB));
INSERT INTO records VALUES ('5e9dcdaee090d0df18d78c318ca22a32:call_2ac5fa885f2f30d21e5a17e2f779f920', NULL, 1e11, CAST('{"format": "turnwire.conversation", "version": 1, "system": null, "messages": [{"message": "assistant", "parts": [{"part": "reasoning", "text": "I should look.", "item": {"role": "assistant", "reasoning_content": "I should look."}, "origin": {"endpoint": "chat", "host": "127.0.0.1:60405"}}, {"part": "tool_call", "id": "call_5bd186c1d919d5145b80cf0e", "name": "weather", "arguments": ""}], "stop_reason": null}]}
' AS BLOB));
INSERT INTO secrets VALUES ('seal', X'1325212ad22a9d8d9104d41e5a7cf2e322255000ae07279c39684cb4cc548ba1');
