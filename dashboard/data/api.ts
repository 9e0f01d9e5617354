import type { AdminRoutes, Json, TaskDetail, TaskSummary, TypeStats } from '../../src/admin/admin.types.js';
import { sendRequest } from './http.js';
import { withQuery, type Query } from './route.js';

type Paths<Method extends string, Name = keyof AdminRoutes> = Name extends `${Method} ${infer Path}` ? Path : never;
export type ApiResponse<Path extends Paths<'GET'>> = AdminRoutes[`GET ${Path}`]['response'];

export type Task = Json<TaskDetail>;
export type TaskRow = Json<TaskSummary>;
export type TypeRow = Json<TypeStats>;

const READ_TIMEOUT_MS = 30_000;

export function apiGet<Path extends Paths<'GET'>>(
  path: Path,
  { id = '', ...query }: Query = {},
  signal?: AbortSignal,
): Promise<ApiResponse<Path>> {
  const timeout = AbortSignal.timeout(READ_TIMEOUT_MS);
  // Fastify does not match the list's route with a trailing slash.
  const url = withQuery(path === '/' ? '' : path.replace(':id', encodeURIComponent(id)), query);
  return sendRequest('GET', url, { signal: signal ? AbortSignal.any([signal, timeout]) : timeout });
}

export function apiPost<Path extends Paths<'POST'>>(
  path: Path,
  body: AdminRoutes[`POST ${Path}`]['request'],
): Promise<AdminRoutes[`POST ${Path}`]['response']> {
  return sendRequest('POST', path, { body: JSON.stringify(body) });
}

export type TaskAction = 'retry' | 'run' | 'cancel' | 'delete';

export async function changeTask(id: string, action: TaskAction): Promise<void> {
  const path = `/${encodeURIComponent(id)}`;
  await (action === 'delete' ? sendRequest('DELETE', path, {}) : sendRequest('POST', `${path}/${action}`, {}));
}
