import { type ClaimDetails, type ClaimedTask, compareClaimOrder } from '../../../core/store/worker.store.js';
import type { Row } from '../driver/sql-executor.js';

const NO_DETAILS: ClaimDetails = Object.freeze({});

/** Parses lines in the format of `encodeClaimRow`, and returns the tasks in claim order. */
export function parseClaimRows(encodedRows: string, type: string, claimedAt: number): ClaimedTask[] {
  const tasks: ClaimedTask[] = [];
  let isSorted = true;
  for (let start = 0; start < encodedRows.length;) {
    const idEnd = encodedRows.indexOf('\t', start);
    const claimEnd = encodedRows.indexOf('\t', idEnd + 1);
    const runAtEnd = encodedRows.indexOf('\t', claimEnd + 1);
    const priorityEnd = encodedRows.indexOf('\t', runAtEnd + 1);
    const detailsEnd = encodedRows.indexOf('\t', priorityEnd + 1);
    const newlineIndex = encodedRows.indexOf('\n', detailsEnd);
    const end = newlineIndex === -1 ? encodedRows.length : newlineIndex;
    const task: ClaimedTask = {
      id: encodedRows.slice(start, idEnd),
      claim: Number(encodedRows.slice(idEnd + 1, claimEnd)),
      type,
      runAt: Number(encodedRows.slice(claimEnd + 1, runAtEnd)),
      priority: Number(encodedRows.slice(runAtEnd + 1, priorityEnd)),
      claimedAt,
      details: parseDetails(encodedRows.slice(priorityEnd + 1, detailsEnd)),
      payload: encodedRows.slice(detailsEnd + 1, end) || undefined,
    };
    if (isSorted && tasks.length > 0 && compareClaimOrder(tasks[tasks.length - 1]!, task) > 0) isSorted = false;
    tasks.push(task);
    start = end + 1;
  }
  // An UPDATE returns rows in page order, which differs from id order once pages are reused.
  return isSorted ? tasks : tasks.sort(compareClaimOrder);
}

function parseDetails(field: string): ClaimDetails {
  if (field === '') return NO_DETAILS;
  if (field.startsWith(' ')) return { group: field.slice(1) };
  return JSON.parse(field) as ClaimDetails;
}

/** Removes the rows that `returnLargePayloads` appended to a response, and returns their payloads by id. */
export function extractLargePayloads(rows: Row[]): Map<string, string> {
  const firstIndex = rows.findIndex(([marker]) => marker === '0');
  return new Map(firstIndex < 0 ? [] : rows.splice(firstIndex).map((row) => [row.at(-2)!, row.at(-1)!]));
}

export function attachLargePayloads(tasks: ClaimedTask[], payloads: Map<string, string>): ClaimedTask[] {
  if (payloads.size > 0) for (const task of tasks) task.payload ??= payloads.get(task.id);
  return tasks;
}
