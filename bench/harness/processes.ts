import { fork, type ChildProcess } from 'node:child_process';
import type { Candidate } from './candidate.ts';
import type { Store } from './database.ts';
import type { Measurements } from './statistics.ts';

export interface Urls {
  /** The URL of the trial's database, through the proxy if the case has one. */
  database: string;
  /** The URL of the same database without the proxy, for seeding and verification. */
  direct: string;
  redis?: string;
}

/** The configuration that is passed to a child process. */
export interface TrialConfig {
  suite: string;
  caseId: string;
  store: Store;
  candidate: Candidate;
  urls: Urls;
  scale: number;
  soakSeconds: number;
  statements: boolean;
  profilePath?: string;
  /** Set only in the subprocesses that `trial.fork` starts. */
  role?: string;
  /** The checkout whose build is imported as `nestjs-task-queue`. */
  packageDirectory: string;
}

export function startChild(config: TrialConfig): ChildProcess {
  return fork(new URL('./child.ts', import.meta.url), [JSON.stringify(config)], { execArgv: ['--expose-gc'] });
}

/** Resolves with the next message from `child`. Rejects if the process exits first. */
export function receiveMessage(child: ChildProcess): Promise<Measurements> {
  return new Promise((resolve, reject) => {
    const onClose = (): void =>
      reject(new Error(`The trial process exited with ${child.signalCode ?? child.exitCode}`));
    if (!child.connected) return onClose();
    child.once('close', onClose);
    child.once('message', (measurements) => {
      child.off('close', onClose);
      resolve(measurements as Measurements);
    });
  });
}
