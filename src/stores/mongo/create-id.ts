import { randomInt } from 'node:crypto';

const COUNTER_LIMIT = 36 ** 5;

const toBase36 = (value: number, length: number): string => value.toString(36).padStart(length, '0');

let randomPart = '';
let counter = COUNTER_LIMIT;

/**
 * Returns an id that is unique across processes. Unlike an ObjectId, a string needs no class from the driver and no
 * conversion. The time prefix only keeps new ids adjacent in the index, and does not define any order of tasks.
 */
export function createId(): string {
  if (counter === COUNTER_LIMIT) {
    randomPart = toBase36(randomInt(36 ** 9), 9);
    counter = 0;
  }
  return toBase36(Math.floor(Date.now() / 60_000), 5) + randomPart + toBase36(counter++, 5);
}
