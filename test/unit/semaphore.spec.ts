import { describe, expect, it } from '@jest/globals';
import { Semaphore } from '../../src/core/semaphore.ts';

describe('Semaphore', () => {
  it('grants free permits synchronously, and released ones in request order', () => {
    const semaphore = new Semaphore(2);
    const granted: string[] = [];
    for (const name of ['a', 'b', 'c', 'd']) semaphore.request(() => granted.push(name));
    expect(granted).toEqual(['a', 'b']);

    semaphore.release();
    expect(granted).toEqual(['a', 'b', 'c']);
    semaphore.release();
    expect(granted).toEqual(['a', 'b', 'c', 'd']);
    expect(semaphore.hasFreePermit).toBe(false);
    semaphore.release();
    expect(semaphore.hasFreePermit).toBe(true);
  });

  it('skips a withdrawn request, and ignores the withdrawal of a granted one', () => {
    const semaphore = new Semaphore(1);
    const granted: string[] = [];
    const callbacks = ['a', 'b', 'c', 'd'].map((name) => () => void granted.push(name));
    for (const callback of callbacks) semaphore.request(callback);

    semaphore.withdraw(callbacks[0]!);
    semaphore.withdraw(callbacks[2]!);
    expect(granted).toEqual(['a']);
    semaphore.release();
    semaphore.release();
    expect(granted).toEqual(['a', 'b', 'd']);
  });

  it('returns a promise from acquire only if the caller has to wait', async () => {
    const semaphore = new Semaphore(1);
    expect(semaphore.acquire()).toBeUndefined();
    const permit = semaphore.acquire();
    expect(await Promise.race([permit, Promise.resolve('pending')])).toBe('pending');

    semaphore.release();
    expect(semaphore.hasFreePermit).toBe(false);
    await expect(permit).resolves.toBeUndefined();
  });

  it('runs work exclusively, and releases the permit if the work rejects', async () => {
    const semaphore = new Semaphore(1);
    const firstWork = Promise.withResolvers<void>();
    const started: string[] = [];
    const first = semaphore.runWithPermit(() => {
      started.push('first');
      return firstWork.promise;
    });
    const second = semaphore.runWithPermit(async () => started.push('second'));
    await new Promise(setImmediate);
    expect(started).toEqual(['first']);

    firstWork.reject(new Error('failure'));
    await expect(first).rejects.toThrow('failure');
    expect(await second).toBe(2);
    expect(semaphore.hasFreePermit).toBe(true);
  });
});
