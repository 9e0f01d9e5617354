import type { Metric } from '../harness/benchmark-case.ts';
import type { CandidateResult, CaseResult } from '../harness/results.ts';
import { POOL_SIZE } from '../queues/queue.ts';
import { PAYLOAD_BYTES } from '../scenarios/tasks.ts';
import { evaluateGoals, formatNumber, getMetricMedian, getMetricTitle } from './metrics.ts';

export const getDistinct = (values: string[]): string[] => [...new Set(values)];

const renderTable = (header: string[], body: string[][]): string =>
  [header, header.map(() => '---'), ...body].map((cells) => `| ${cells.join(' | ')} |`).join('\n');

const listCaseMetrics = (cases: CaseResult[]): [CaseResult, Metric][] =>
  cases.flatMap((benchmarkCase) =>
    benchmarkCase.metrics.map((metric): [CaseResult, Metric] => [benchmarkCase, metric]),
  );

function formatMedian(candidate: CandidateResult | undefined, metric: Metric): string {
  const value = getMetricMedian(candidate, metric);
  return candidate?.error ? 'failed' : value === undefined ? '' : formatNumber(value);
}

/** A candidate gets its own column if it appears in at least a third of the cases. The others share the last column. */
function renderResultsTable(cases: CaseResult[]): string {
  const names = cases.flatMap(({ candidates }) => candidates.map(({ name }) => name));
  const columns = getDistinct(names).filter(
    (name) => names.filter((other) => other === name).length >= cases.length / 3,
  );
  return renderTable(
    ['Work', ...columns.map((name) => (name === 'ours' ? 'nestjs-task-queue' : name)), 'Others'],
    listCaseMetrics(cases).map(([benchmarkCase, metric]) => [
      `${getMetricTitle(benchmarkCase, metric)} (${metric.unit})`,
      ...columns.map((name) =>
        formatMedian(
          benchmarkCase.candidates.find((candidate) => candidate.name === name),
          metric,
        ),
      ),
      benchmarkCase.candidates
        .filter(({ name }) => !columns.includes(name))
        .map((candidate) => `${candidate.name}: ${formatMedian(candidate, metric)}`)
        .join('; '),
    ]),
  );
}

const renderGoalsTable = (cases: CaseResult[]): string =>
  renderTable(
    ['Work', 'Goal', 'Result', ''],
    listCaseMetrics(cases).flatMap(([benchmarkCase, metric]) =>
      evaluateGoals(benchmarkCase, metric).map(({ goal, result, status }) => [
        getMetricTitle(benchmarkCase, metric),
        goal,
        result,
        status.toLowerCase(),
      ]),
    ),
  );

function renderSettingsTable(cases: CaseResult[]): string {
  const peerSettings = cases.flatMap(({ id, candidates }) =>
    candidates
      .filter(({ queue }) => queue !== 'ours')
      .map(({ name, settings = {} }) => {
        const pairs = Object.entries(settings).map(([key, value]) => `\`${key}: ${value}\``);
        return { id, cells: `${name} | ${pairs.join(', ') || 'defaults'}` };
      }),
  );
  const casesBySettings = Map.groupBy(peerSettings, ({ cells }) => cells);
  return renderTable(
    ['Peer', 'Settings', 'Cases'],
    [...casesBySettings.keys()].toSorted().map((cells) => [
      cells,
      casesBySettings
        .get(cells)!
        .map(({ id }) => id)
        .join(', '),
    ]),
  );
}

export function renderMarkdown(cases: CaseResult[]): string {
  const candidates = cases.flatMap((benchmarkCase) => benchmarkCase.candidates);
  const environmentNotes = [
    ...getDistinct(candidates.map(({ run }) => run.machine)),
    ...getDistinct(candidates.flatMap(({ servers }) => servers)),
    getDistinct(candidates.flatMap(({ run }) => Object.entries(run.peers).map((peer) => peer.join(' ')))).join(', '),
    `Pools of ${POOL_SIZE}, payloads of ${PAYLOAD_BYTES} bytes, medians (rounds: up to ${Math.max(...candidates.map(({ rounds }) => rounds.length))})`,
    `Measured on ${getDistinct(candidates.map(({ run }) => run.startedAt.slice(0, 10))).join(', ')}`,
  ];
  return [
    renderResultsTable(cases),
    renderGoalsTable(cases),
    renderSettingsTable(cases),
    environmentNotes.map((note) => `- ${note}`).join('\n'),
  ].join('\n\n');
}
