import { claim } from './v1/claim.js';
import { enqueue } from './v1/enqueue.js';
import { limits } from './v1/limits.js';
import { maintenance } from './v1/maintenance.js';
import { payloads } from './v1/payloads.js';
import { settle } from './v1/settle.js';
import { tables } from './v1/tables.js';
import { workers } from './v1/workers.js';
import { upgradeToV2 } from './v2.js';

/** Returns PL/pgSQL statements for the quoted `schema`. They run once, in a transaction of their own. */
export type TransactionalStep = (schema: string) => string;

/** `CREATE INDEX CONCURRENTLY <index> ON <table> <definition>`, which runs outside a transaction. */
export interface IndexStep {
  index: string;
  table: string;
  definition: string;
}

export interface PostgresSchemaVersion {
  /** The oldest version whose release may run on this one. It takes effect with the first step. */
  minVersion: number;
  /** An interrupted migration resumes at the first step that did not complete. */
  steps: ReadonlyArray<TransactionalStep | IndexStep>;
}

const createV1: TransactionalStep = (schema) =>
  [tables, payloads, enqueue, claim, limits, settle, workers, maintenance].map((define) => define(schema)).join('');

/**
 * Version n is at index n - 1. A version is never edited once it is released. A release that changes only the store's
 * SQL functions adds a version with no steps.
 */
export const POSTGRES_SCHEMA_VERSIONS: readonly PostgresSchemaVersion[] = [
  { minVersion: 1, steps: [createV1] },
  { minVersion: 2, steps: [upgradeToV2] },
];

export const POSTGRES_SCHEMA_VERSION: number = POSTGRES_SCHEMA_VERSIONS.length;

export const DEFAULT_SCHEMA = 'task_queue';

/** A matching name is short enough to be part of a channel name, and needs no escaping in a function body or a string literal. */
export const SCHEMA_NAME = /^[A-Za-z_][\w-]{0,47}$/;

export function quoteSchema(schema: string): string {
  if (!SCHEMA_NAME.test(schema)) {
    throw new TypeError(`schema must be up to 48 letters, digits, "_" or "-", but is ${JSON.stringify(schema)}.`);
  }
  return `"${schema}"`;
}
