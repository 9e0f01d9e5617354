import { afterEach, expect, it, jest } from '@jest/globals';
import { metrics } from '@opentelemetry/api';
import { PrometheusExporter, PrometheusSerializer } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import { QueueRuntime } from '../../src/core/queue-runtime.ts';
import { describeStores } from '../support/queue-app.ts';

afterEach(() => {
  metrics.disable();
  jest.restoreAllMocks();
});

/** Returns a function that scrapes the value of each series, keyed by its name and labels in Prometheus format. */
function startSdk() {
  const exporter = new PrometheusExporter({ preventServerStart: true });
  metrics.setGlobalMeterProvider(new MeterProvider({ readers: [exporter] }));
  return async () => {
    const { resourceMetrics, errors } = await exporter.collect();
    expect(errors).toEqual([]);
    const text = new PrometheusSerializer().serialize(resourceMetrics).replaceAll(/,?otel_scope_\w+="[^"]*"/g, '');
    return Object.fromEntries([...text.matchAll(/^task_queue_(\S+) (\S+)$/gm)].map(([, name, n]) => [name, Number(n)]));
  };
}

function advanceClockSeconds(seconds: number) {
  const now = performance.now.bind(performance);
  jest.spyOn(performance, 'now').mockImplementation(() => now() + seconds * 1_000);
}

const options = { worker: false };

describeStores('metrics', (store) => {
  it('adds no listener without an SDK', async () => {
    const { nest } = await store.boot();
    expect(nest.get(QueueRuntime).events.hasListeners('ended')).toBe(false);
  });

  it('counts attempts and errors, and reports the backlog', async () => {
    const scrape = startSdk();
    const mail = (ok) => (ok ? undefined : Promise.reject(new Error('refused')));
    const app = await store.boot({ options, handlers: { mail: [{ retries: 1, backoff: 0 }, mail] } });
    await app.tasks.enqueueMany([
      { type: 'mail', payload: true },
      { type: 'mail', payload: false },
      { type: 'mail', delay: '1h' },
      { type: 'orphan', runAt: new Date(Date.now() - 600_000) },
    ]);
    await app.execution.runDue();

    const series = await scrape();
    expect(series).toMatchObject({
      'attempts_total{type="mail",outcome="completed"}': 1,
      'attempts_total{type="mail",outcome="failed"}': 2,
      'errors_total{type="mail"}': 1,
      'run_seconds_count{type="mail"}': 3,
      'wait_seconds_bucket{type="mail",le="30"}': 3,
      'tasks{type="mail",state="scheduled"}': 1,
      'tasks{type="mail",state="error"}': 1,
      'tasks{type="orphan",state="ready"}': 1,
      'workers{type="orphan"}': 0,
      'paused{type="orphan"}': 0,
    });
    expect(series['oldest_due_seconds{type="orphan"}']).toBeCloseTo(600, -2);
  });

  it('reads the database once for scrapes that are close together, and reports zero for a drained type', async () => {
    const scrape = startSdk();
    const app = await store.boot({ options });
    const getReadyCount = async () => (await scrape())['tasks{type="orphan",state="ready"}'];
    const { id } = await app.tasks.enqueue('orphan');
    expect(await getReadyCount()).toBe(1);
    const { admin } = await app.nest.get(QueueRuntime).open();
    await app.tasks.cancel(id);
    await admin.remove([id]);
    expect(await getReadyCount()).toBe(1);
    advanceClockSeconds(11);
    expect(await getReadyCount()).toBe(0);
  });
});
