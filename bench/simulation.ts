import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type Harness, type ResultRow, rounded, timeCommand } from './harness.ts';

export async function* simulation(harness: Harness): AsyncIterable<ResultRow> {
  async function seconds(instances: number, hours: number): Promise<number> {
    const path = join(harness.folder, 'scenario.json');
    const jobs = { length: '30m', sigma: 0.6, perHour: 3.2 * instances };
    const desired = [{ at: `${hours - 1}h`, capacity: 0.6 * instances }];
    const scenario = { name: 'bench', instances, zones: 3, slots: 4, jobs, desired, duration: `${hours}h` };
    writeFileSync(path, JSON.stringify(scenario));
    return (await timeCommand(['simulate', path, '--seeds', '1', '--no-html'], harness.environment())) / 1000;
  }
  const [day, wider, longer] = [await seconds(100, 24), await seconds(200, 24), await seconds(100, 48)];
  yield {
    what: '`simulate`, 100 instances for a day, all seven strategies',
    ours: `${rounded(day)} s; ${rounded(wider / day)}x for 200, ${rounded(longer / day)}x for two days`,
  };
  const [large, huge] = [await seconds(400, 2), await seconds(1600, 2)];
  yield {
    what: '`simulate`, 400 instances for 2 h',
    ours: `${rounded(large)} s; ${rounded(huge / large)}x for 1,600`,
  };
}
