import { afterEach, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { type NotificationTransport, Notifier, type QueueNotification } from '../../src/core/notifier.ts';

type TestNotification = QueueNotification & { count?: number };

function createNotifier(overrides: Partial<NotificationTransport<TestNotification>> = {}) {
  const sent: TestNotification[] = [];
  const delivered: TestNotification[] = [];
  const send = async (notification: TestNotification) => void sent.push(notification);
  const notifier = new Notifier<TestNotification>({ minIntervalMs: 0, send, ...overrides });
  const unsubscribe = notifier.subscribe((notification) => delivered.push(notification));
  return { notifier, sent, delivered, unsubscribe };
}

describe('Notifier', () => {
  beforeEach(() => void jest.useFakeTimers());
  afterEach(() => void jest.useRealTimers());

  it('delivers each notification synchronously, and sends them merged', async () => {
    const { notifier, sent, delivered } = createNotifier();
    notifier.publish({ types: ['a'], dueInMs: 500 });
    notifier.publish({ types: ['b', 'a'], revoked: true });
    notifier.publish({ dueInMs: 0, missed: true });
    expect(delivered).toEqual([
      { types: ['a'], dueInMs: 500 },
      { types: ['b', 'a'], revoked: true },
      { dueInMs: 0, missed: true },
    ]);

    await notifier.flush();
    expect(sent).toEqual([{ types: ['a', 'b'], dueInMs: 0, revoked: true, missed: true }]);
  });

  it("merges the store's own fields through the transport", async () => {
    const { notifier, sent } = createNotifier({
      mergeStoreFields: (first, second) => ({ count: first.count! + second.count! }),
    });
    for (const count of [1, 2, 4]) notifier.publish({ types: ['a'], count });

    await notifier.flush();
    expect(sent).toEqual([{ types: ['a'], count: 7 }]);
  });

  it('drops an empty notification', async () => {
    const { notifier, sent, delivered } = createNotifier();
    notifier.publish({});
    notifier.publish({ types: [], revoked: false, missed: false });

    await notifier.flush();
    expect({ sent, delivered }).toEqual({ sent: [], delivered: [] });
  });

  it('does not send a received notification, or deliver to a removed listener', async () => {
    const { notifier, sent, delivered, unsubscribe } = createNotifier();
    notifier.deliver({ types: ['a'] });
    unsubscribe();
    notifier.deliver({ types: ['b'] });

    await notifier.flush();
    expect({ sent, delivered }).toEqual({ sent: [], delivered: [{ types: ['a'] }] });
  });

  it('delivers locally without a transport', () => {
    const notifier = new Notifier(undefined);
    const listener = jest.fn();
    notifier.subscribe(listener);
    notifier.publish({ dueInMs: 0 });

    expect(listener.mock.calls).toEqual([[{ dueInMs: 0 }]]);
  });

  it.each([
    { minIntervalMs: 2, publishCount: 3, expectedMs: 2 },
    { minIntervalMs: 2, publishCount: 4, expectedMs: 8 },
    { minIntervalMs: 20, publishCount: 4, expectedMs: 20 },
  ])(
    'waits $expectedMs ms after merging $publishCount notifications if minIntervalMs is $minIntervalMs',
    async ({ minIntervalMs, publishCount, expectedMs }) => {
      const { notifier, sent } = createNotifier({ minIntervalMs });
      for (let index = 0; index < publishCount; index++) notifier.publish({ types: ['a'] });
      await notifier.flush();
      notifier.publish({ types: ['b'] });

      await jest.advanceTimersByTimeAsync(expectedMs - 1);
      expect(sent).toEqual([{ types: ['a'] }]);
      await jest.advanceTimersByTimeAsync(1);
      expect(sent).toEqual([{ types: ['a'] }, { types: ['b'] }]);
    },
  );

  it('has one send in flight, and continues after it fails', async () => {
    const firstSend = Promise.withResolvers<void>();
    const send = jest
      .fn<NotificationTransport<TestNotification>['send']>()
      .mockResolvedValue(undefined)
      .mockReturnValueOnce(firstSend.promise);
    const { notifier } = createNotifier({ send });
    for (const type of ['a', 'b', 'c']) {
      notifier.publish({ types: [type] });
      await jest.advanceTimersByTimeAsync(100);
    }
    expect(send.mock.calls).toEqual([[{ types: ['a'] }]]);

    firstSend.reject(new Error('connection lost'));
    await notifier.flush();
    expect(send.mock.calls).toEqual([[{ types: ['a'] }], [{ types: ['b', 'c'] }]]);
  });
});
