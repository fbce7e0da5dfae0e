// What cloud-init leaves in a guest when it ends.

/** On a file system that a boot empties. */
export const CLOUD_INIT_RESULT = '/run/cloud-init/result.json';
const ERROR_LENGTH = 500;

/** Whether `content`, read from that file, says that cloud-init has finished. Throws if it says that it failed. */
export function isCloudInitDone(content: string): boolean {
  let errors: unknown;
  try {
    errors = JSON.parse(content).v1.errors;
  } catch {
    // The file is missing, or still being written.
    return false;
  }
  if (!Array.isArray(errors)) return false;
  if (errors.length === 0) return true;
  const reasons = errors.map((each) => String(each).slice(0, ERROR_LENGTH));
  throw new Error(`cloud-init failed in the guest: ${reasons.join('; ')}`);
}
