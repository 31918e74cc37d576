"""Decision records and their outputs: application log, audit log, telemetry and report."""
