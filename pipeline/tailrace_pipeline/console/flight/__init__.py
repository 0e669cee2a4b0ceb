"""Arrow Flight SQL, for ADBC, JDBC and ODBC clients. Start at `service`.

It uses the console's logins and workers. It keeps no sessions: a client carries its own tickets, prepared statements
and current database, so one that vanishes leaves nothing behind, and any console process can answer any call.
"""
