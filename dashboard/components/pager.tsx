import { buildHref, route } from '../data/route.js';
import { Icon } from './icon.js';

/** The cursor is in the URL, so the browser's Back button returns to the previous page. */
export function Pager({ next }: { next: string | null }) {
  const { screen, query } = route.value;
  if (!next && !query.cursor) return null;
  return (
    <nav class="pager" aria-label="Pages">
      {query.cursor && (
        <a class="button" href={buildHref(screen, { ...query, cursor: undefined })}>
          <Icon name="previous" /> First page
        </a>
      )}
      {next && (
        <a class="button" href={buildHref(screen, { ...query, cursor: next })}>
          Next page <Icon name="next" />
        </a>
      )}
    </nav>
  );
}
