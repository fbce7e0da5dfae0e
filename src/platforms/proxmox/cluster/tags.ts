// A guest's spread group is a tag, since the cluster's index lists those.

import { listOf } from '../../shared/rows.ts';

const PREFIX = 'steady-spread.';

/** Those that are the user's. */
export function tagsIn(list: unknown): string[] {
  return [...new Set(listOf(list))].filter((tag) => !tag.startsWith(PREFIX)).sort();
}

export function spreadGroupIn(list: unknown): string {
  return (
    listOf(list)
      .find((tag) => tag.startsWith(PREFIX))
      ?.slice(PREFIX.length) ?? ''
  );
}

export function formatTags(tags: readonly string[], spreadGroup: string): string | undefined {
  return [...tags, ...(spreadGroup ? [PREFIX + spreadGroup] : [])].join(';') || undefined;
}
