import { describe, expect, it } from '@jest/globals';
import * as fc from 'fast-check';
import { DEFAULT_BACKOFF } from '../../src/core/backoff.ts';
import { parseDuration } from '../../src/core/validation/duration.ts';
import { parseInstant } from '../../src/core/validation/instant.ts';
import { serializeJson } from '../../src/core/validation/json.ts';
import { parseQueueOptions } from '../../src/nest/task-queue.options.ts';

const PROPERTY_OPTIONS = { seed: 7, numRuns: 300 };

describe('an instant', () => {
  it.each([
    '2030-01-13T00:00:00Z',
    ' 2030-01-13t00:00z\r\n',
    '2030-01-13 09:00:00+09',
    '2030-01-13 09:00:00.000 +0900',
    '2030-01-13T09:00:00 +09:00',
    '2030-01-12T19:00 -05:00',
    '2030-01-13T00:00 UTC',
    '2030-01-13 09:00 GMT+09:00',
    '20300113T000000Z',
    'Sun, 13 Jan 2030 00:00:00 GMT',
    '12 Jan 30 19:00 EST (New York)',
    'Sun, 13 Jan 2030 09:00:00 +0900',
    '2030-01-12T24:00Z',
    '2030-01-13T00:00:00.000999999999Z',
    '2030-01-13T09:00[Asia/Seoul]',
    '2030-01-12T19:00-05:00[Etc/GMT+5]',
    { local: '2030-01-12 16:00', timeZone: 'PST' },
    { local: '2030-01-13 09:00', timeZone: ' asia/seoul ' },
    { local: '2030-01-13', timeZone: 'UTC' },
  ])('is parsed from %j', (input) => {
    expect(parseInstant(input, 'runAt')).toEqual(new Date('2030-01-13T00:00:00Z'));
  });

  it.each([
    ['2030-10-27T02:30+02:00[Europe/Berlin]', '2030-10-27T00:30:00Z'],
    ['2030-10-27T02:30+01:00[Europe/Berlin]', '2030-10-27T01:30:00Z'],
    ['2030-10-27T02:30Z[Europe/Berlin]', '2030-10-27T02:30:00Z'],
  ])('is exact in a repeated hour, as a string or a Temporal object: %s', (text, expected) => {
    for (const input of [text, Temporal.ZonedDateTime.from(text), Temporal.Instant.from(text)]) {
      expect(parseInstant(input, 'runAt')).toEqual(new Date(expected));
    }
  });

  it.each<[unknown, RegExp]>([
    ['2030-02-30T09:00Z', /real date/],
    ['2030-06-30T23:59:60Z', /real date/],
    ['2030-01-13T24:01Z', /real date/],
    ['Mon, 13 Jan 2030 00:00:00 GMT', /real date/],
    ['2030-10-27T02:30[Europe/Berlin]', /offset that its zone has/],
    ['2030-01-13T09:00+05:00[Europe/Berlin]', /offset that its zone has/],
    [Temporal.PlainDateTime.from('2030-01-13T09:00'), /must be a Date/],
    [Temporal.Instant.from('1969-12-31T00:00Z'), /1970 to 9999/],
    [{ local: '2030-01-13 09:00', timeZone: 'Europe/Atlantis' }, /timeZone must be an IANA time zone/],
    ['2030-01-13', /no offset/],
    ['01/02/2030 09:00Z', /year first/],
    ['09:30Z', /year first/],
    ['0930Z', /year first/],
    ['2030-01-13T09:00+90:00', /real date/],
    ['1969-12-31T00:00Z', /1970 to 9999/],
    [' '.repeat(300).padEnd(301, 'x').repeat(1_000), /1 to 255/],
    [{ epochMilliseconds: 0, toJSON: () => '1970-01-01T00:00Z' }, /must be a Date/],
    [{ local: '2030-03-10 02:30', timeZone: 'America/New_York' }, /is skipped.*01:30:00-05:00.*03:30:00-04:00/],
    [{ local: '2030-11-03 01:30', timeZone: 'America/New_York' }, /occurs twice.*01:30:00-04:00.*01:30:00-05:00/],
    [{ local: '2030-01-13T09:00Z', timeZone: 'Asia/Seoul' }, /without an offset/],
  ])('is rejected if it is invalid or ambiguous (%#)', (input, message) => {
    expect(() => parseInstant(input, 'runAt')).toThrow(message);
  });

  it('is the same in any zone, or rejected because its wall-clock time occurs twice', async () => {
    const zones = fc.constantFrom('America/New_York', 'Australia/Lord_Howe', 'Asia/Kathmandu', 'Europe/Dublin');
    const dates = fc.date({ min: new Date('1990-01-01Z'), max: new Date('2090-01-01Z'), noInvalidDate: true });
    await fc.assert(
      fc.property(dates, zones, (date, timeZone) => {
        const time = date.toTemporalInstant().toZonedDateTimeISO(timeZone);
        const local = time.toPlainDateTime().toString();
        const parseLocal = () => parseInstant({ local, timeZone }, 'runAt');
        for (const text of [local + time.offset, `${local.replace('T', ' ')} ${time.offset}`, time.toString()]) {
          expect(parseInstant(text, 'runAt')).toEqual(date);
        }
        const [earlier, later] = (['earlier', 'later'] as const).map((disambiguation) =>
          time.toPlainDateTime().toZonedDateTime(timeZone, { disambiguation }),
        );
        if (earlier!.equals(later!)) expect(parseLocal()).toEqual(date);
        else expect(parseLocal).toThrow(/twice/);
      }),
      PROPERTY_OPTIONS,
    );
  });
});

describe('a duration', () => {
  it('is parsed from a number, or a string with an optional unit', () => {
    const input = [0, 0.2, '250', ' 30S ', '1.5h', '7 days'];
    expect(input.map((value) => parseDuration(value, 'delay'))).toEqual([0, 1, 250, 30_000, 5_400_000, 604_800_000]);
  });

  it.each(['', '1h30m', '1,5h', '1 month', '-5s', '101y', NaN, Infinity, null, true])('is not %p', (input) => {
    expect(() => parseDuration(input, 'delay')).toThrow(/^delay must be milliseconds or one amount with a unit/);
  });

  it('is capped as the backoff of attempt 2,000', () => {
    expect(DEFAULT_BACKOFF(2_000)).toBe(3_600_000);
  });
});

describe('JSON', () => {
  it('is one well-formed line without NUL characters', async () => {
    await fc.assert(
      fc.property(fc.jsonValue({ stringUnit: 'binary' }), (value) => {
        const text = serializeJson(value, 'payload');
        expect(text).toBe(JSON.stringify(value));
        expect(text.isWellFormed() && !text.includes('\n') && !text.includes('\0')).toBe(true);
      }),
      PROPERTY_OPTIONS,
    );
  });

  it('is rejected, with the path, if it contains a value that JSON cannot represent', async () => {
    const unsupportedValues = fc.constantFrom<unknown>(
      1n,
      NaN,
      new Map(),
      /a/,
      new Error('e'),
      Promise.resolve(),
      Symbol(),
      Math.abs,
    );
    const steps = fc.array(fc.oneof(fc.nat(3), fc.stringMatching(/^[a-z]{1,5}$/)), { maxLength: 8 });
    await fc.assert(
      fc.property(unsupportedValues, steps, (leaf, path) => {
        const value = path.reduceRight<unknown>(
          (inner, step) => (typeof step === 'number' ? [...Array(step).fill(0), inner] : { [step]: inner }),
          leaf,
        );
        const field = path.map((step) => (typeof step === 'number' ? `[${step}]` : `.${step}`)).join('');
        expect(() => serializeJson(value, 'payload')).toThrow(`payload${field} is `);
      }),
      PROPERTY_OPTIONS,
    );
  });

  it('is rejected before serialization if repeated references make it too large', () => {
    let doubled: unknown = [];
    for (let level = 0; level < 60; level++) doubled = [doubled, doubled];
    for (const value of [doubled, Array(10_000).fill({ ['k'.repeat(500_000)]: 1 })]) {
      expect(() => serializeJson(value, 'payload')).toThrow(/^payload is larger than/);
    }
  });
});

describe("the module's options", () => {
  it('take numbers from the environment, and statuses in any letter case', () => {
    expect(
      parseQueueOptions({ concurrency: ' 5 ', lease: '1m', retention: { ERROR: '1d', completed: false } }),
    ).toMatchObject({
      concurrency: 5,
      leaseMs: 60_000,
      retentionMs: { ERROR: 86_400_000, CANCELLED: 604_800_000 },
    });
  });

  it.each<[unknown, RegExp]>([
    [undefined, /options must be an object/],
    [{ worker: 'false' }, /worker must be true or false/],
    [{ concurrency: 0 }, /concurrency must be a whole number from 1/],
    [{ cron: 'often' }, /cron must be a cron expression/],
    [{ lease: 30 }, /lease must be .*at least 200 ms/],
    [{ schema: 'a"b' }, /schema must be/],
    [{ retention: { complete: '1d' } }, /Did you mean "completed"/],
    [{ context: { capture() {} } }, /context.restore must be a function/],
    [{ defaults: { timout: 1 } }, /defaults.timout .*"timeout"/],
  ])('reject %j', (options, message) => {
    expect(() => parseQueueOptions(options)).toThrow(message);
  });
});
