import { formatNumber } from '../report/metrics.ts';
import type { BenchmarkCase } from './benchmark-case.ts';
import { getBaselineName, type Candidate } from './candidate.ts';
import type { CandidateResult, CaseResult, RunInfo } from './results.ts';
import { getServerNames, runTrial, type TrialOptions } from './run-trial.ts';
import type { Servers } from './servers.ts';

/** Runs one trial per candidate in each round. The order rotates, so that drift in machine speed affects all equally. */
export async function runCase(
  servers: Servers,
  suite: string,
  benchmarkCase: BenchmarkCase,
  candidates: Candidate[],
  options: TrialOptions & { rounds: number; run: RunInfo },
): Promise<CaseResult> {
  const { id, store, title, metrics, maxRounds = Infinity } = benchmarkCase;
  const results: CandidateResult[] = [];
  for (const candidate of candidates) {
    const { name, queue, settings, params } = candidate;
    const descriptions = await Array.fromAsync(
      getServerNames(benchmarkCase, candidate),
      async (serverName) => (await servers.get(serverName)).description,
    );
    results.push({ name, queue, settings, params, rounds: [], run: options.run, servers: descriptions });
  }

  for (let round = 0; round < Math.min(options.rounds, maxRounds); round++) {
    for (let offset = 0; offset < candidates.length; offset++) {
      const index = (round + offset) % candidates.length;
      const [candidate, result] = [candidates[index]!, results[index]!];
      if (result.error || round >= (candidate.maxRounds ?? Infinity)) continue;
      try {
        const measurements = await runTrial(servers, suite, benchmarkCase, candidate, options);
        result.rounds.push(measurements);
        const values = metrics
          .filter(({ key }) => key in measurements)
          .map(({ key, unit }) => `${formatNumber(measurements[key]!)} ${unit}`);
        console.error(`  ${id}, ${result.name}: ${values.join(', ')}`);
      } catch (error) {
        result.error = (error as Error).message;
        console.error(`  ${id}, ${result.name} FAILED: ${result.error}`);
      }
    }
  }
  return { id, store, title, metrics, candidates: results };
}

/** Returns each candidate that has alternative settings, followed by one candidate per alternative. */
export function expandAlternatives(candidates: Candidate[]): Candidate[] {
  return candidates.flatMap((candidate) => {
    const alternatives = (candidate.alternatives ?? []).map((overrides) => ({
      ...candidate,
      name: `${candidate.name} ${JSON.stringify(overrides)}`,
      settings: { ...candidate.settings, ...overrides },
    }));
    return alternatives.length > 0 ? [candidate, ...alternatives] : [];
  });
}

/** Follows each candidate of this package with a copy that runs the `--baseline` build with the same parameters. */
export function addBaselines(candidates: Candidate[]): Candidate[] {
  return candidates.flatMap((candidate) =>
    candidate.queue === 'ours'
      ? [candidate, { ...candidate, name: getBaselineName(candidate.name), queue: 'baseline' }]
      : [candidate],
  );
}
