import { isFinished, type TaskStatus } from './task.js';

/** `deleted` stands for a parent that no longer exists. */
export type ParentStatus = TaskStatus | 'deleted';

/** A child is cancelled if any of its dependencies is `failed`, and is released when all are `satisfied`. */
export type DependencyStatus = 'open' | 'satisfied' | 'failed';

/** Decides one dependency of a child. The PostgreSQL function `resolve_dependents` is the same policy in SQL. */
export function decideDependency(parentStatus: ParentStatus, runOnDependencyFailure = false): DependencyStatus {
  if (parentStatus !== 'deleted' && !isFinished(parentStatus)) return 'open';
  return parentStatus === 'COMPLETED' || runOnDependencyFailure ? 'satisfied' : 'failed';
}

/** Returns the `errorMessage` of a child that is cancelled for a failed dependency. */
export function formatDependencyFailure(parentId: string, parentStatus: string): string {
  return `Task ${parentId}, which this task had to wait for, ended as ${parentStatus}`;
}
