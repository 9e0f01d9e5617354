import { Store } from './store.js';

export type Query = Record<string, string | undefined>;

export interface Route {
  screen: string;
  id: string | undefined;
  query: Query;
}

/** Routes are in the URL fragment, so the server serves one page and filters stay out of its access log. */
function parseRoute(): Route {
  const [path = '', ...query] = location.hash.replace(/^#\/?/, '').split('?');
  const [screen = '', id] = path.split('/');
  return { screen, id: id || undefined, query: Object.fromEntries(new URLSearchParams(query.join('?'))) };
}

export const route = new Store(parseRoute());
addEventListener('hashchange', () => route.set(parseRoute()));

export function withQuery(path: string, query: Query = {}): string {
  const search = new URLSearchParams(Object.entries(query).filter((entry): entry is [string, string] => !!entry[1]));
  return search.size > 0 ? `${path}?${search.toString()}` : path;
}

export function buildHref(path: string, query?: Query): string {
  return withQuery(`#/${path}`, query);
}

export function navigate(path: string, query?: Query): void {
  location.hash = buildHref(path, query);
  // `hashchange` fires asynchronously. Without this update, a second navigation before it would use the old query.
  route.set(parseRoute());
}
