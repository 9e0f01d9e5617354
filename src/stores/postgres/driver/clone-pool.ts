import type { Pool, PoolClient, PoolConfig } from 'pg';
import { noop } from '../../../core/noop.js';

/**
 * A client has no error listener while its pool passes it to a caller, so an error from the server at that moment would
 * crash the process. The client's next statement reports the error anyway.
 */
export function ignoreClientErrors(client: PoolClient): void {
  client.on('error', noop);
}

/** Creates a pool whose connections are configured like those of `appPool`. They open on demand. */
export function clonePool(appPool: Pool, overrides: PoolConfig): Pool {
  const PoolClass = appPool.constructor as new (config: PoolConfig) => Pool;
  const pool = new PoolClass({
    ...appPool.options,
    password: appPool.options.password, // not enumerable
    min: 0,
    idleTimeoutMillis: 10_000,
    allowExitOnIdle: true,
    ...overrides,
  });
  // The app's listeners may initialize the session, for example with SET ROLE.
  for (const listener of appPool.listeners('connect')) pool.on('connect', listener as () => void);
  return pool.on('error', noop).on('connect', ignoreClientErrors);
}
