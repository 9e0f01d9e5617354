import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';

/** The id under which a worker claims tasks. A revoked lease is never renewed, so the worker then takes a new id. */
export class WorkerIdentity {
  id: string = createWorkerId();

  renew(): void {
    this.id = createWorkerId();
  }
}

function createWorkerId(): string {
  const host = hostname().replace(/[^\w.-]/g, '_');
  return `${host.slice(0, 63)}:${process.pid}:${randomBytes(4).toString('hex')}`;
}
