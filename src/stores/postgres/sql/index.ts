import { defineClaimFunctions } from './claim.js';
import { defineDependencyFunctions } from './dependencies.js';
import { defineEnqueueFunctions } from './enqueue.js';
import { defineLimitFunctions } from './limits.js';
import { defineMaintenanceFunctions } from './maintenance.js';
import { definePayloadFunctions } from './payloads.js';
import { defineScheduleFunctions } from './schedules.js';
import { defineSettleFunctions } from './settle.js';
import { defineWorkerFunctions } from './workers.js';

/**
 * Returns the SQL that installs this release's functions. It is idempotent, and is valid both as a script and inside a
 * PL/pgSQL block. The tables must be at this release's schema version.
 *
 * Throughout the store, a parameter named `schema` in a function that builds SQL is the quoted schema name.
 */
export function getFunctionsSql(schema: string): string {
  return [
    definePayloadFunctions,
    defineEnqueueFunctions,
    defineClaimFunctions,
    defineLimitFunctions,
    defineSettleFunctions,
    defineWorkerFunctions,
    defineDependencyFunctions,
    defineScheduleFunctions,
    defineMaintenanceFunctions,
  ]
    .map((define) => define(schema))
    .join('');
}
