import { describe, expect, it } from '@jest/globals';
import { CronExpression } from '@nestjs/schedule';
import * as fc from 'fast-check';
import { DateTime } from 'luxon';
import { getLatestOccurrence, getNextOccurrence, parseCron } from '../../../src/core/cron.ts';
import { MINUTE } from '../../support/time.ts';

describe('a cron expression', () => {
  // From Friday, 1 January 2027, 00:00.
  it.each([
    ['  30\t2  * * *\r\n', '01-01 02:30'],
    ['30 02 * * *', '01-01 02:30'],
    ['@Daily', '01-02 00:00'],
    ['@hourly', '01-01 01:00'],
    ['0 9 * * mon-thu', '01-04 09:00'],
    ['0 9 * * Monday - Thursday', '01-04 09:00'],
    ['0 9 * * 2, 3', '01-05 09:00'],
    ['15, 45 9 * * *', '01-01 09:15'],
    ['0 0 1 March *', '03-01 00:00'],
    ['0 0 * * 7', '01-03 00:00'],
    ['0 0 l * *', '01-31 00:00'],
    ['0 0 * * mon#2', '01-11 00:00'],
    ['0 0 12 * * ?', '01-01 12:00'],
    ['*/60 * * * *', '01-01 01:00'],
  ])('%j first occurs at %s', (expression, expected) => {
    const occurrence = getNextOccurrence(
      { cron: parseCron(expression, 'cron'), timeZone: 'UTC' },
      new Date('2027-01-01T00:00Z'),
    );

    expect(occurrence).toEqual(new Date(`2027-${expected.replace(' ', 'T')}Z`));
  });

  it("may be any of Nest's", () => {
    for (const cron of Object.values(CronExpression)) expect(parseCron(cron, 'cron')).toBe(cron);
  });

  it.each([
    ['', /5 fields/],
    ['* * * *', /5 fields/],
    ['0 0 12 * * ? 2030', /5 fields/],
    ['every day', /5 fields/],
    ['H * * * *', /5 fields/],
    ['*/90 * * * *', /step of 90/],
    ['0 */36 * * *', /step of 36/],
    ['61 * * * *', /61/],
    ['0 0 30 2 *', /ever fires/],
    ['@reboot', /@reboot/],
  ])('%j is rejected', (expression, reason) => {
    expect(() => parseCron(expression, 'cron')).toThrow(reason);
  });
});

describe.each([
  ['America/New_York', '2027-03-14T07:00Z'],
  ['America/New_York', '2027-11-07T06:00Z'],
  ['Europe/Berlin', '2027-10-31T01:00Z'],
  ['Australia/Sydney', '2027-04-03T16:00Z'],
  ['Australia/Sydney', '2027-10-02T16:00Z'],
  ['Australia/Lord_Howe', '2027-04-03T15:00Z'],
  ['Australia/Lord_Howe', '2027-10-02T15:30Z'],
  ['America/Santiago', '2024-04-07T03:00Z'],
  ['America/Santiago', '2024-09-08T04:00Z'],
  ['Pacific/Chatham', '2027-09-25T14:00Z'],
])('occurrences in %s around %s', (timeZone, change) => {
  const transitionAt = Date.parse(change);
  const sampleTimes = Array.from({ length: 1_440 }, (_, n) => transitionAt + (n - 720) * 5 * MINUTE);
  const toWallTime = (time: number) => time + DateTime.fromMillis(time, { zone: timeZone }).offset * MINUTE;
  const wallTimes = sampleTimes.map(toWallTime);
  const offsetChangeMs = toWallTime(transitionAt) - toWallTime(transitionAt - MINUTE) - MINUTE;

  /** The reference implementation: it tests the wall-clock time every five minutes. */
  function findOccurrencesBySampling(minutes: number[], hours: number[] | null): number[] {
    const matches = (wall: number) =>
      minutes.includes(new Date(wall).getUTCMinutes()) && (hours?.includes(new Date(wall).getUTCHours()) ?? true);
    return sampleTimes.filter((time, index) => {
      const isInTransition = time >= transitionAt && time < transitionAt + Math.abs(offsetChangeMs);
      if (isInTransition && offsetChangeMs < 0 && hours) return false;
      return (
        matches(wallTimes[index]!) ||
        (isInTransition && offsetChangeMs > 0 && matches(wallTimes[index]! - offsetChangeMs))
      );
    });
  }

  it('equal those found by sampling the wall clock, from any start time', async () => {
    expect(offsetChangeMs).not.toBe(0);
    const property = fc.property(
      fc.subarray([0, 15, 20, 30, 40, 50], { minLength: 1 }),
      fc.option(fc.subarray([0, 1, 2, 3, 23], { minLength: 1 })),
      fc.oneof(fc.integer({ min: -90, max: 90 }), fc.integer({ min: -1_500, max: 1_500 })),
      (minutes, hours, offset) => {
        const recurrence = { cron: `${minutes.join()} ${hours?.join() ?? '*'} * * *`, timeZone };
        const [occurrences, now] = [
          findOccurrencesBySampling(minutes, hours),
          new Date(transitionAt + offset * MINUTE),
        ];
        expect(+getNextOccurrence(recurrence, now)).toBe(occurrences.find((occurrence) => occurrence > +now));
        expect(+getLatestOccurrence(recurrence, new Date(occurrences[0]!), now)).toBe(
          occurrences.findLast((occurrence) => occurrence <= +now),
        );
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 60 });
  });
});
