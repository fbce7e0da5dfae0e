import { type Path, Refusal } from '../../../schema/problem.ts';
import type { Daemon } from '../daemon.ts';
import { ConnectionError } from '../wire/errors.ts';
import { choosePool, findPool, type Pool } from './pools.ts';

/** The pool for a new volume. A refusal points at `path`, and tells the core if the same run could make that pool. */
export async function placeIn(
  { client, defaultStorage }: Daemon,
  path: Path,
  declared: string | undefined,
): Promise<Pool> {
  const name = declared || defaultStorage;
  try {
    return await choosePool(client, name);
  } catch (error) {
    if (error instanceof ConnectionError) throw error;
    const isMissing = name === undefined || !(await findPool(client, name));
    throw new Refusal({
      path,
      message: (error as Error).message,
      ...(isMissing && { missing: { kind: 'storage', name: name ?? '' } }),
    });
  }
}
