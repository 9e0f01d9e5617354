import type { ComponentChildren } from 'preact';
import { Chart } from '../components/chart.js';
import { Card, PollResultView, Notice, Page } from '../components/page.js';
import { TypeSelect } from '../components/type-select.js';
import { formatCountSum } from '../components/values.js';
import { apiGet, type ApiResponse, type TypeRow } from '../data/api.js';
import { usePolling } from '../data/polling.js';
import { useQueue } from '../data/queue.js';
import { navigate, buildHref, type Query } from '../data/route.js';
import { formatCompact, formatCount, formatDuration, formatPercent, pluralize } from '../format.js';
import { FailureList, useFailures } from './failures.js';
import { getPendingCount, TypeTable } from './types.js';

/** A longer window reads more rows and has longer steps, so it is polled less often. */
const POLL_INTERVAL_MS_BY_WINDOW: Record<string, number> = { '5m': 5_000, '15m': 10_000, '1h': 30_000, '24h': 300_000 };
const MAX_TYPE_ROWS = 8;
const MAX_FAILURE_ROWS = 3;

export function Overview({ query }: { query: Query }) {
  const { stats } = useQueue();
  const { type, window = '15m' } = query;
  const series = usePolling(
    `${window} ${type}`,
    (signal) => apiGet('/series', { window, type }, signal),
    POLL_INTERVAL_MS_BY_WINDOW[window],
  );
  const controls = (
    <>
      <TypeSelect value={type} onChange={(selectedType) => navigate('', { ...query, type: selectedType })} />
      <nav class="segments" aria-label="Time window">
        {Object.keys(POLL_INTERVAL_MS_BY_WINDOW).map((name) => (
          <a key={name} href={buildHref('', { type, window: name })} aria-current={name === window}>
            {name}
          </a>
        ))}
      </nav>
    </>
  );

  return (
    <Page title="Overview" aside={controls}>
      <PollResultView from={stats}>
        {({ total, types, windowMs }) => {
          const visibleTypes = types.filter((row) => !type || row.type === type);
          const typeStats = type ? visibleTypes[0] : total;
          return (
            <>
              <StalledTypesNotice types={visibleTypes} />
              {typeStats && <Tiles typeStats={typeStats} type={type} windowMs={windowMs} />}
              <PollResultView from={series}>{(data) => <Charts {...data} />}</PollResultView>
              {!!typeStats?.counts.error && <TopFailures type={type} />}
              <Card title="Busiest types" aside={<MoreLink to={buildHref('types')}>All types</MoreLink>}>
                <TypeTable types={visibleTypes.toSorted((a, b) => getLoad(b) - getLoad(a)).slice(0, MAX_TYPE_ROWS)} />
              </Card>
            </>
          );
        }}
      </PollResultView>
    </Page>
  );
}

const getLoad = (row: TypeRow): number => row.counts.ready + row.completedPerMinute + row.failedPerMinute;

function MoreLink({ to, children }: { to: string; children: ComponentChildren }) {
  return (
    <a class="link" href={to}>
      {children}
    </a>
  );
}

function StalledTypesNotice({ types }: { types: TypeRow[] }) {
  const stalled = types.filter((row) => getPendingCount(row) > 0 && (row.paused || row.workers === 0));
  if (stalled.length === 0) return null;
  const causes = stalled
    .slice(0, MAX_TYPE_ROWS)
    .map((row) => `${row.type} ${row.paused ? 'is paused' : 'has no worker'}`);
  return (
    <Notice
      tone="amber"
      title={`Tasks of ${pluralize(stalled.length, 'type')} cannot start`}
      aside={<MoreLink to={buildHref('types')}>See types</MoreLink>}
    >
      {causes.join('; ')}.
    </Notice>
  );
}

function Tiles({
  typeStats,
  type,
  windowMs,
}: {
  typeStats: ApiResponse<'/stats'>['total'];
  type?: string;
  windowMs: number;
}) {
  const { counts, oldestDueMs, meanRunMs, failureRate, completedPerMinute } = typeStats;
  const buildListHref = (status: string) => buildHref('tasks', { status, type });
  const noAttemptsNote = `no attempts in ${formatDuration(windowMs)}`;
  const tiles = [
    {
      title: 'Due',
      value: formatCountSum(typeStats, 'ready'),
      note: oldestDueMs === null ? 'nothing is overdue' : `oldest for ${formatDuration(oldestDueMs)}`,
      to: buildListHref('PENDING'),
    },
    {
      title: 'Waiting',
      value: formatCountSum(typeStats, 'scheduled', 'blocked'),
      note: `${formatCountSum(typeStats, 'scheduled')} scheduled, ${formatCountSum(typeStats, 'blocked')} blocked`,
      to: buildListHref('PENDING'),
    },
    {
      title: 'Processing',
      value: formatCountSum(typeStats, 'processing'),
      note: meanRunMs === null ? noAttemptsNote : `${formatDuration(meanRunMs)} on average`,
      to: buildListHref('PROCESSING'),
    },
    {
      title: 'Completed',
      value: formatCountSum(typeStats, 'completed'),
      note: `${formatCompact(completedPerMinute)} a minute over ${formatDuration(windowMs)}`,
      to: buildListHref('COMPLETED'),
    },
    {
      title: 'In error',
      value: formatCountSum(typeStats, 'error'),
      note: failureRate === null ? noAttemptsNote : `${formatPercent(failureRate)} of recent attempts fail`,
      to: buildHref('failures', { type }),
      hasErrors: counts.error > 0,
    },
  ];
  return (
    <div class="card tiles">
      {tiles.map(({ title, value, note, to, hasErrors }) => (
        <a key={title} href={to}>
          <span class="muted strong">{title}</span>
          <b class={hasErrors ? 'red toned' : undefined}>{value}</b>
          <small class="muted">{note}</small>
        </a>
      ))}
    </div>
  );
}

function Charts({ points, stepMs }: ApiResponse<'/series'>) {
  const times = points.map(({ at }) => Date.parse(at) / 1000);
  const sumPoints = (name: 'completed' | 'failed') => points.reduce((total, point) => total + point[name], 0);
  const backlog = points.map((point) => point.backlog);
  return (
    <div class="charts">
      <Chart
        title="Completed a minute"
        tone="green"
        unit="a minute"
        times={times}
        // The last step is incomplete, so its rate would be misleadingly low.
        values={[...points.slice(0, -1).map(({ completed }) => (completed * 60_000) / stepMs), null]}
        summary={`${formatCount(sumPoints('completed'))} in all`}
      />
      <Chart
        title="Backlog"
        tone="accent"
        unit="due or running"
        times={times}
        values={backlog}
        summary={`${formatCount(Math.max(0, ...backlog))} at most`}
      />
      <Chart
        title="Failed attempts"
        tone="red"
        unit={`in ${formatDuration(stepMs)}`}
        times={times}
        values={points.map(({ failed }) => failed)}
        summary={`${formatCount(sumPoints('failed'))} in all`}
        bars
      />
    </div>
  );
}

function TopFailures({ type }: { type?: string }) {
  return (
    <PollResultView from={useFailures(type)}>
      {(failures) => (
        <Card title="Top failures" aside={<MoreLink to={buildHref('failures', { type })}>All failures</MoreLink>}>
          <FailureList {...failures} groups={failures.groups.slice(0, MAX_FAILURE_ROWS)} />
        </Card>
      )}
    </PollResultView>
  );
}
