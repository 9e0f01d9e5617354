/** In the order in which version 1's statements lock them, so that the migration does not deadlock with those. */
const RENAMED_TABLES = {
  held_key: 'unique_key_retention',
  gate: 'task_type_state',
  receipt: 'claim_batch',
  rate_start: 'rate_limit_bucket',
};

/** Without these, a version 1 process can neither claim tasks nor run maintenance. */
const dropWorkerFunctions = (schema: string): string => `
DROP FUNCTION
  ${schema}.claim(text, text[], integer[], float8[], float8, integer, integer[], bigint[], integer),
  ${schema}.sign_receipt(text, bigint[]),
  ${schema}.adopt_ungrouped(text),
  ${schema}.survey(text, integer, text, boolean, integer, text, float8),
  ${schema}.list_groups(text, text[], integer),
  ${schema}.admit(text, text, bigint, int8multirange, text, float8, float8, float8, integer, int8multirange),
  ${schema}.hand_over(integer, integer, bigint[], bigint[], text, boolean, text, text, bigint, int8multirange, integer),
  ${schema}.reconcile(text, bigint[], integer[], bigint[]),
  ${schema}.remove_worker(text),
  ${schema}.retire(text),
  ${schema}.advance(text[], float8, text[], integer, text[]),
  ${schema}.prune(json, float8, float8, integer, json),
  ${schema}.due_schedules(text[], timestamptz, text[], integer, timestamptz, text),
  ${schema}.fire(json);`;

/** The constraints are read from the catalog, because only PostgreSQL 18 and later name NOT NULL constraints. */
const renameTable = (schema: string, oldName: string, newName: string): string => `
ALTER TABLE ${schema}.${oldName} RENAME TO ${newName};
FOR item IN SELECT conname FROM pg_constraint
  WHERE conrelid = '${schema}.${newName}'::regclass AND starts_with(conname, '${oldName}_')
LOOP
  EXECUTE format('ALTER TABLE ${schema}.${newName} RENAME CONSTRAINT %I TO %I', item.conname, '${newName}'
    || replace(replace(substr(item.conname, ${oldName.length + 1}), '_admitted_', '_running_ids_'), '_starts_', '_start_count_'));
END LOOP;`;

/** The view gets the table's privileges, because the app's role may differ from the role that migrates. */
const createHeldKeyView = (schema: string): string => `
CREATE VIEW ${schema}.held_key AS SELECT * FROM ${schema}.unique_key_retention;
FOR item IN SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role_name
  FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
  WHERE oid = '${schema}.unique_key_retention'::regclass AND privilege_type IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE')
LOOP
  EXECUTE format('GRANT %s ON ${schema}.held_key TO %s', item.privilege_type, item.role_name);
END LOOP;`;

/**
 * Returns the PL/pgSQL block that upgrades the quoted `schema` from version 1. It changes only the catalog, and does not
 * lock `task` or `history`.
 *
 * A version 1 process that is still running stops claiming, with an error, but settles the tasks that it has claimed.
 * For that, `held_key` remains as a view. The type `new_task` and the functions that enqueue, cancel and settle also
 * remain, without a version suffix. Version 3 should drop all of these, except `enqueue`.
 */
export const upgradeToV2 = (schema: string): string => `
DECLARE item record;
BEGIN
${Object.entries(RENAMED_TABLES)
  .map(([oldName, newName]) => renameTable(schema, oldName, newName))
  .join('')}
ALTER INDEX ${schema}.held_key_expiry RENAME TO unique_key_retention_expiry;
ALTER INDEX ${schema}.rate_start_expiry RENAME TO rate_limit_bucket_expiry;
ALTER SEQUENCE ${schema}.receipt_id_seq RENAME TO claim_batch_id_seq;
ALTER TABLE ${schema}.rate_limit_bucket RENAME starts TO start_count;
ALTER TABLE ${schema}.task_type_state RENAME admitted TO running_ids;
ALTER TABLE ${schema}.task_type_state DROP reordered;

-- The oldest schema version whose release may run on this schema.
ALTER TABLE ${schema}.installation ADD min_version integer NOT NULL DEFAULT 2;
ALTER TABLE ${schema}.installation ALTER min_version DROP DEFAULT;
-- The number of steps of the next version that an unfinished migration has applied.
ALTER TABLE ${schema}.installation ADD completed_steps integer NOT NULL DEFAULT 0;
${dropWorkerFunctions(schema)}
${createHeldKeyView(schema)}
END;
`;
