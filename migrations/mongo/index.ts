import type { Db } from 'mongodb';
import { v1 } from './v1.js';

export interface MongoSchemaVersion {
  /** The oldest version whose release may run on this one. */
  minVersion: number;
  /**
   * Each step must be safe to run again, and on many instances at once. There is no lock, and an interrupted migration
   * resumes at the first step of its version.
   */
  steps: ReadonlyArray<(db: Db, prefix: string) => Promise<unknown>>;
}

/** Version n is at index n - 1. A version is never edited once it is released. */
export const MONGO_SCHEMA_VERSIONS: readonly MongoSchemaVersion[] = [
  { minVersion: 1, steps: [v1] },
  // Version 2 only records the minimum, so running processes of version 1 keep working.
  { minVersion: 2, steps: [] },
];
