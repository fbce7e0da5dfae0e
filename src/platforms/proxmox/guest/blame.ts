import { Refusal } from '../../../schema/problem.ts';
import { NoStorage } from '../cluster/storage.ts';

/** Gives the attribute's name to a problem with a storage. */
export function blaming(...path: string[]): (error: unknown) => never {
  return (error) => {
    throw error instanceof NoStorage ? new Refusal({ path, message: error.message }) : error;
  };
}
