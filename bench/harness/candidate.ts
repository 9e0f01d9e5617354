import type { QueueName } from '../queues/catalog.ts';
import type { Settings } from '../queues/queue.ts';

/** A queue and the settings that it is measured with. */
export interface Candidate<P = unknown> {
  name: string;
  queue: QueueName;
  settings?: Settings;
  /** Changes to `settings` that `--tune` tries. */
  alternatives?: Settings[];
  /** Scenario parameters for this candidate, such as the size of its backlog. */
  params?: P;
  /** Limits the rounds of a candidate that no goal depends on, or that is much slower than the others. */
  maxRounds?: number;
}

export const createOurCandidate = <P>(params?: P, name = 'ours'): Candidate<P> => ({ name, queue: 'ours', params });

export const getNames = (candidates: Candidate[]): string[] => candidates.map(({ name }) => name);

export const getBaselineName = (name: string): string => (name === 'ours' ? 'baseline' : `${name} (baseline)`);
