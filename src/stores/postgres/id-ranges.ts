/**
 * Returns the first and the last id of each range of consecutive ids. A range costs one index descent, and the ids of a
 * backlog are mostly consecutive.
 */
export function toIdRanges(ids: Array<string | number>): [number[], number[]] {
  const firstIds: number[] = [];
  const lastIds: number[] = [];
  for (const id of new Float64Array(ids.map(Number)).sort()) {
    if (lastIds.at(-1) === id - 1) {
      lastIds[lastIds.length - 1] = id;
    } else {
      firstIds.push(id);
      lastIds.push(id);
    }
  }
  return [firstIds, lastIds];
}

/** Formats the ids as an `int8multirange` literal. */
export function formatMultirange(ids: Array<string | number>): string {
  const [firstIds, lastIds] = toIdRanges(ids);
  return `{${firstIds.map((first, index) => `[${first},${lastIds[index]! + 1})`).join(',')}}`;
}
