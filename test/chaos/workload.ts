/** The workers are configured with these values, and the audit checks the limits among them. */
export const LEASE_MS = 1_500;
export const RETENTION_MS = 3_000;
export const TIMEOUT_MS = 400;
export const BATCH_SIZE = 100;
export const GLOBAL_MAX = 4;
export const GROUP_MAX = 2;
export const RATE = { max: 10, per: 200 };

/** `outcome`: commits insert no outcome row. `limits`: the handlers have no limits and no ordering. */
export type Sabotage = 'outcome' | 'limits';

export interface Payload {
  /** Increases with each enqueue. */
  sequence: number;
  /** The group, unique key or debounce key of the task, or the id of the task that caused it. */
  key?: string;
}

/** One ledger row. Its times come from the machine's monotonic clock and lie within the task's claim. */
export interface LedgerEntry extends Payload {
  id: string;
  type: string;
  startedAt: number;
  endedAt: number;
}

export const getMicroseconds = (): number => Number(process.hrtime.bigint() / 1_000n);

export const formatEntry = ({ id, type, sequence, key = '', startedAt, endedAt }: LedgerEntry): string =>
  `${id} ${type} ${sequence} ${key} ${startedAt} ${endedAt}`;

export function parseEntry(line: string): LedgerEntry {
  const [id, type, sequence, key, startedAt, endedAt] = line.split(' ');
  return {
    id: id!,
    type: type!,
    sequence: Number(sequence),
    key,
    startedAt: Number(startedAt),
    endedAt: Number(endedAt),
  };
}
