import { TaskQueueError } from './errors.js';

/** What a database records about the queue's schema. Both numbers are 0 before the first migration. */
export interface SchemaVersionRange {
  version: number;
  /** The oldest schema version whose release may still run on this schema. */
  minVersion: number;
}

/** Throws SCHEMA_MISMATCH unless `minVersion <= releaseVersion <= version`. */
export function assertSchemaVersion({ version, minVersion }: SchemaVersionRange, releaseVersion: number): void {
  if (version < releaseVersion) {
    throw new TaskQueueError(
      'SCHEMA_MISMATCH',
      `The task queue's schema is too old: it is at version ${version}, and this release needs version ${releaseVersion}. Run "npx nestjs-task-queue migrate", or start once with migrate: true.`,
    );
  }
  if (releaseVersion < minVersion) {
    throw new TaskQueueError(
      'SCHEMA_MISMATCH',
      `This release is too old for the task queue's schema: it uses version ${releaseVersion}, and the schema is at version ${version} with minimum version ${minVersion}. Upgrade nestjs-task-queue.`,
    );
  }
}
