import type { Candidate } from '../harness/candidate.ts';
import type { QueueName } from './catalog.ts';
import type { Settings } from './queue.ts';

type CandidateFactory = (settings: Settings, overrides?: Partial<Candidate> & { tasks?: number }) => Candidate;

/** The factory takes the peer's best settings for a case. `tasks` is the backlog size of a drain. */
const createCandidateFactory =
  (name: string, queue: QueueName): CandidateFactory =>
  (settings, { tasks, ...overrides } = {}) => ({ name, queue, settings, params: tasks && { tasks }, ...overrides });

export const createGraphileCandidate = createCandidateFactory('graphile-worker', 'graphile-worker');
export const createPgBossCandidate = createCandidateFactory('pg-boss', 'pg-boss');
export const createBullPostgresCandidate = createCandidateFactory('BullMQ, PostgreSQL', 'bullmq-postgres');
export const createBullRedisCandidate = createCandidateFactory('BullMQ, Redis', 'bullmq-redis');
export const createAgendaCandidate = createCandidateFactory('Agenda', 'agenda');
export const createFindAndUpdateCandidate = createCandidateFactory('findOneAndUpdate loop', 'find-and-update');
export const createBareLoopCandidate = createCandidateFactory('bare transaction loop', 'bare');

export const filterPostgresCandidates = (candidates: Candidate[]): Candidate[] =>
  candidates.filter(({ queue }) => queue !== 'bullmq-redis');
