import type { TcpProxy } from '../../tools/servers/proxy.ts';

/** The final status of a task. The database readRecords it when the task finishes, so that pruning cannot hide it. */
export interface FinishedTask {
  id: string;
  type: string;
  status: string;
  /** When the last attempt was claimed, in epoch milliseconds by the database's clock. */
  claimedAt: number;
  error: string | null;
}

/** A private database server, with the store-specific operations that inject faults into it and inspect it. */
export interface ChaosEnvironment {
  url: string;
  proxy: TcpProxy;
  /** Substrings of the messages with which a worker commits, and with which it claims or settles. */
  patterns: { commit: string; claimOrSettle: string[] };
  /** Starts recording finished tasks. Call it after the queue has created its tables. */
  startRecording(): Promise<void>;
  disableOutcomes(): Promise<void>;
  /** Terminates some of the app's sessions on the server. */
  terminateSessions(): Promise<void>;
  /** Crashes and recovers PostgreSQL, or forces a MongoDB election. */
  failOver(): Promise<void>;
  /** Counts unfinished tasks. Scheduled tasks are excluded, because the schedule keeps creating them. */
  countBacklog(): Promise<number>;
  /** Counts finished tasks that have not been pruned. */
  countRetained(): Promise<number>;
  /** Call it after all workers have exited. */
  readRecords(): Promise<{ finishedTasks: FinishedTask[]; ledger: string[] }>;
  stop(): Promise<void>;
}
