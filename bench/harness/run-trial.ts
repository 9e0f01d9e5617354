import { once } from 'node:events';
import { join } from 'node:path';
import { startProxy } from '../../tools/servers/proxy.ts';
import type { BenchmarkCase } from './benchmark-case.ts';
import type { Candidate } from './candidate.ts';
import { REPOSITORY_DIRECTORY } from './package-resolution.ts';
import { receiveMessage, startChild } from './processes.ts';
import { RESULTS_DIRECTORY } from './results.ts';
import type { ServerName, Servers } from './servers.ts';
import type { Measurements } from './statistics.ts';

export interface TrialOptions {
  scale: number;
  soakSeconds: number;
  timeout: number;
  cpuProf?: boolean;
  statements?: boolean;
  /** The directory of the checkout that the `baseline` queue runs. */
  baseline?: string;
}

const STATEMENT_TRACKING = { 'pg_stat_statements.track': 'all', 'pg_stat_statements.track_planning': 'on' };

export function getServerNames({ store }: BenchmarkCase, { queue }: Candidate): ServerName[] {
  return queue === 'bullmq-redis' ? [store, 'redis'] : [store];
}

/** Measures `candidate` once, in a new process and on an empty database. */
export async function runTrial(
  servers: Servers,
  suite: string,
  benchmarkCase: BenchmarkCase,
  candidate: Candidate,
  options: TrialOptions,
): Promise<Measurements> {
  const { id, store, conditions } = benchmarkCase;
  const isProfilable = candidate.queue === 'ours' || candidate.queue === 'baseline';
  const statements = isProfilable && options.statements === true;
  const settings = { ...conditions?.postgres, ...(statements && STATEMENT_TRACKING) };
  const [direct, redis] = await Promise.all(
    getServerNames(benchmarkCase, candidate).map(async (name) => (await servers.get(name)).resetDatabase(settings)),
  );
  const delayMs = conditions?.proxyDelayMs;
  const proxy = delayMs ? await startProxy(direct!, { delayMs }) : undefined;
  const profileName = `${suite} ${store} ${id} ${candidate.name}`.replaceAll(/\W+/g, '-');

  const child = startChild({
    suite,
    caseId: id,
    store,
    candidate,
    urls: { direct: direct!, database: proxy?.url ?? direct!, redis },
    scale: options.scale,
    soakSeconds: options.soakSeconds,
    statements,
    profilePath: isProfilable && options.cpuProf ? join(RESULTS_DIRECTORY, `${profileName}.cpuprofile`) : undefined,
    packageDirectory: candidate.queue === 'baseline' ? options.baseline! : REPOSITORY_DIRECTORY,
  });
  const exited = once(child, 'exit');
  // Without a timeout, a trial would wait forever for a lost task.
  const timeoutSeconds = options.timeout + (benchmarkCase.getExtraTimeoutSeconds?.(options) ?? 0);
  const timedOut = once(AbortSignal.timeout(timeoutSeconds * 1000), 'abort').then(() => {
    throw new Error(`The trial did not finish within ${timeoutSeconds} s. Increase --timeout if it needs longer.`);
  });
  try {
    return await Promise.race([receiveMessage(child), timedOut]);
  } finally {
    child.kill('SIGKILL');
    await exited;
    await proxy?.stop();
  }
}
