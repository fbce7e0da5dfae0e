// The one builder of seeds. It loads on first use, so that a plan without changes never pays for it.

import type { Problem } from '../../schema/problem.ts';
import { buildSeed } from './build.ts';
import { keepParts } from './keep.ts';
import type { FoundSeed, Seed, SeedIdentity, SeedRequest } from './types.ts';

export { checkDocuments } from './documents.ts';
export { seedOnCd } from './found.ts';

/** `problems` name the parts of the `found` seed that the new one could not keep. */
export function prepareSeed(
  request: SeedRequest,
  found: FoundSeed | undefined,
): { problems: readonly Problem[]; build(guest: SeedIdentity): Seed } {
  const { problems, content } = keepParts(request, found);
  return { problems, build: (guest) => buildSeed(request, content, guest) };
}
