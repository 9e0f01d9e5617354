/** Returns up to `count` items: the first of each list, then the second of each, and so on. */
export function interleaveRoundRobin<T>(lists: T[][], count: number): T[] {
  const result: T[] = [];
  for (let index = 0; result.length < count && lists.length > 0; index++) {
    lists = lists.filter((list) => list.length > index);
    for (const list of lists.slice(0, count - result.length)) result.push(list[index]!);
  }
  return result;
}

/**
 * Removes `item` from a short list that every task passes through. A Set is faster, but its discarded hash tables keep
 * their entries alive into the old generation of the heap, which was measured at 900 bytes per task.
 */
export function removeItem<T>(list: T[], item: T): void {
  const index = list.indexOf(item);
  if (index === 0) list.shift();
  else if (index > 0) list.splice(index, 1);
}

export function splitInHalves<T>(items: T[]): [T[], T[]] {
  const middle = items.length >> 1;
  return [items.slice(0, middle), items.slice(middle)];
}
