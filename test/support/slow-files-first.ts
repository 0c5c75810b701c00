import { BaseSequencer, type TestSpecification } from 'vitest/node';

/** These files are short, and take long to run. */
const SLOW = ['test/faults/faults.test.ts', 'test/local/demo.test.ts', 'test/infra/smoke.test.ts'];

const isSlow = ({ moduleId }: TestSpecification): number => Number(SLOW.some((file) => moduleId.endsWith(file)));

/**
 * Vitest starts the largest files first until it has timed them. In a fresh checkout, the run would then end with one
 * slow file and an idle worker.
 */
export class SlowFilesFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    return (await super.sort(files)).sort((a, b) => isSlow(b) - isSlow(a));
  }
}
