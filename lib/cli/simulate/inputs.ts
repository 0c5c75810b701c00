import { existsSync } from 'node:fs';
import { dirname, extname, isAbsolute, join } from 'node:path';
import { BUILT_IN_SCENARIOS, DEFAULT_SCALING, SCENARIO_SETS } from '../../compare/built-in-scenarios.ts';
import type { CsvConventions } from '../../compare/exports/cells.ts';
import { parseJobs } from '../../compare/exports/jobs.ts';
import { type Arrival, readScenario, type Scenario } from '../../compare/scenario.ts';
import { SettingError } from '../../core/errors.ts';
import { readJson, readText } from '../../local/event-file.ts';
import { tell } from '../output.ts';

const JOBS_FILE = { noun: 'file of jobs', megabytes: 50 };
const SETS = new Map(Object.entries(SCENARIO_SETS));
const SCENARIO_FILE = { noun: 'scenario', megabytes: 1 };

async function scenarioOf(name: string, conventions: CsvConventions): Promise<Scenario> {
  async function jobsIn(path: string): Promise<Arrival[]> {
    const { jobs, note } = parseJobs(await readText(path, JOBS_FILE), path, conventions);
    tell(note);
    return jobs;
  }
  if (Object.hasOwn(BUILT_IN_SCENARIOS, name)) return readScenario(BUILT_IN_SCENARIOS[name], name, jobsIn);
  if (!existsSync(name)) {
    throw new SettingError(
      `${name} is neither a file nor a built-in scenario: ${[...SCENARIO_SETS.all, ...SETS.keys()].join(', ')}.`,
    );
  }
  const kind = extname(name).toLowerCase();
  if (/^\.(xlsx?|ods|numbers)$/.test(kind)) throw new SettingError(`${name} is a workbook. Save it as CSV.`);
  if (!/^\.jsonc?$/.test(kind)) return readScenario({ ...DEFAULT_SCALING, jobs: name }, name, jobsIn);
  const beside = (path: string) => jobsIn(isAbsolute(path) ? path : join(dirname(name), path));
  return readScenario(await readJson(name, SCENARIO_FILE), name, beside);
}

export async function scenariosOf(names: readonly string[], conventions: CsvConventions): Promise<Scenario[]> {
  const wanted = names.length > 0 ? names.flatMap((name) => SETS.get(name) ?? name) : SCENARIO_SETS.scaling;
  const scenarios = new Map<string, Scenario>();
  for (const name of new Set(wanted)) {
    const scenario = await scenarioOf(name, conventions);
    if (scenarios.has(scenario.name)) throw new SettingError(`Two scenarios have the name ${scenario.name}.`);
    scenarios.set(scenario.name, scenario);
  }
  return [...scenarios.values()];
}
